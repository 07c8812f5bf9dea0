import base64
import json

import pytest

import unspool
from unspool.cli import main


def write_tekken(path, controls=None):
    words = [*(bytes([byte]) for byte in range(256)), b"Hi", b"ab"]
    vocab = [{"rank": i, "token_bytes": base64.b64encode(w).decode()} for i, w in enumerate(words)]
    config = {"pattern": r"\w+|\W", "default_vocab_size": 287, "default_num_special_tokens": 30}
    listed = controls and [{"rank": i, "token_str": text} for i, text in enumerate(controls)]
    path.write_text(json.dumps({"config": config, "vocab": vocab, "special_tokens": listed}))
    return path


def test_a_folder(tmp_path):
    write_tekken(tmp_path / "tekken.json", ["<unk>", "<s>", "</s>", "[TOOL_CALLS]", "[ARGS]"])
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": 2}')
    tokenizer = unspool.load_tokenizer(tmp_path)
    assert tokenizer.encode("<s>Hi[ARGS]ab") == [1, 286, 4, 30 + ord("a"), 30 + ord("b")]
    assert min(tokenizer.encode("[ARGS]", controls=False)) >= 30
    assert tokenizer.decode([29, 286, 287, -1]) == "<SPECIAL_29>Hi\ufffd\ufffd"
    assert tokenizer.config["end_tokens"] == ["</s>"]


def test_an_early_file_by_its_own_name(tmp_path):
    tokenizer = unspool.load_tokenizer(write_tekken(tmp_path / "tekken_240718.json"))
    assert tokenizer.encode("[INST][TOOL_CALLS]") == [3, 9]


def test_a_broken_file(tmp_path):
    (tmp_path / "tekken.json").write_text('{"vocab": []}')
    with pytest.raises(unspool.UsageError, match="missing required field `config`"):
        unspool.load_tokenizer(tmp_path)


@pytest.mark.parametrize("has_file", [True, False])
def test_serve_uses_it_or_says_that_it_has_none(tmp_path, monkeypatch, capsys, has_file):
    import structlog

    folder = tmp_path / "Mistral-Nemo-Instruct-2407"
    folder.mkdir()
    (folder / "chat_template.jinja").write_text("[INST]{{ messages[0].content }}[/INST]")
    if has_file:
        write_tekken(folder / "tekken.json")
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: None)
    monkeypatch.setattr("unspool.cli.serve.calm_the_collector", lambda: None)
    try:
        main(["serve", f"--model={folder}", "--engine=vllm", "--upstream=http://127.0.0.1:9"])
    finally:
        structlog.reset_defaults()
    assert ("no tokenizer" in capsys.readouterr().err) is not has_file
