import json

import pytest

import unspool
from support.vocabularies import byte_level
from unspool.tokenizers.adapt import tokenizer_of
from unspool.tokenizers.load import file_reader, read_config


def config_of(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return read_config(file_reader(folder))


@pytest.mark.parametrize(("named", "texts"), [(7, ["<a>"]), ([8, 7, 8, 99], ["[e~[", "<a>"])])
def test_end_tokens_from_the_settings_alone(tmp_path, named, texts):
    added = {"7": {"content": "<a>"}, "8": {"content": "[e~["}}
    files = {
        "tokenizer_config.json": {"added_tokens_decoder": added},
        "generation_config.json": {"eos_token_id": named},
    }
    assert config_of(tmp_path, files)["end_tokens"] == texts


def test_end_tokens_of_a_folder_and_of_its_tokenizers(tmp_path):
    from transformers import PreTrainedTokenizerFast

    backend = byte_level(("<end>", "<call>"))
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(tmp_path)
    ids = [backend.token_to_id("<call>"), backend.token_to_id("<end>")]
    configs = (
        config_of(tmp_path, {"generation_config.json": {"eos_token_id": ids}}),
        unspool.load_tokenizer(tmp_path).config,
        tokenizer_of(PreTrainedTokenizerFast.from_pretrained(tmp_path)).config,
    )
    assert [config["end_tokens"] for config in configs] == [["<call>", "<end>"]] * 3


def test_templates_in_files_of_their_own(tmp_path):
    older = {"chat_template.json": {"chat_template": "older"}}
    assert config_of(tmp_path, older) == {"chat_template": "older"}
    assert config_of(tmp_path, {"chat_template.jinja": "newer"}) == {"chat_template": "newer"}
    config = config_of(tmp_path, {"additional_chat_templates/tool_use.jinja": "tools"})
    assert config == {"chat_template": {"default": "newer", "tool_use": "tools"}}


def test_a_broken_file_is_named(tmp_path):
    byte_level(()).save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "generation_config.json").write_text("[]")
    with pytest.raises(unspool.UsageError, match=r"generation_config\.json must hold"):
        unspool.load_tokenizer(tmp_path)
