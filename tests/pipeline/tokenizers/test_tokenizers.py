import base64
import json

import pytest
from tokenizers import Tokenizer, models

import unspool
from support.streams import calls_of
from support.vocabularies import byte_level, kimi
from unspool import SourceError, UsageError
from unspool.tokenizers.adapt import tokenizer_of

TEXT = "Zürich 東京 🌸\n  a</think>b"


def check(tokenizer):
    real, spelled = tokenizer.encode(TEXT), tokenizer.encode(TEXT, controls=False)
    assert tokenizer.decode(real) == tokenizer.decode(spelled) == TEXT
    assert tokenizer.controls["</think>"] in set(real) - set(spelled)


def test_tokenizer_json(tmp_path):
    byte_level(("</think>",)).save(str(tmp_path / "tokenizer.json"))
    check(unspool.load_tokenizer(tmp_path))


def test_tiktoken_model_and_no_remote_code(tmp_path):
    lines = (b"%b %d\n" % (base64.b64encode(bytes([byte])), byte) for byte in range(256))
    (tmp_path / "tiktoken.model").write_bytes(b"".join(lines))
    config = {
        "added_tokens_decoder": {"256": {"content": "</think>"}},
        "auto_map": {"AutoTokenizer": ["code.T"]},
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "code.py").write_text("raise SystemExit")
    check(unspool.load_tokenizer(str(tmp_path)))


def test_kimis_own_vocabulary():
    check(kimi("kimi_k2"))
    assert kimi("kimi_k3").encode("<|close|>think<|sep|>") == [163588, 39964, 163589]


def test_a_transformers_tokenizer():
    from transformers import PreTrainedTokenizerFast

    theirs = PreTrainedTokenizerFast(tokenizer_object=byte_level(("</think>",)))
    check(tokenizer_of(theirs))
    message = unspool.pipeline_for("kimi_k2", tokenizer=theirs).parse(theirs.encode(TEXT))
    assert (message.content, calls_of(message)) == ("b", [])


def test_a_sentencepiece_vocabulary():
    vocabulary = {"▁a": 0, "<0x0A>": 1, "<0xC3>": 2, "<0xA9>": 3, "Ġ": 4}
    assert tokenizer_of(Tokenizer(models.BPE(vocabulary, []))).decode(range(5)) == " a\néĠ"


def test_the_hub():
    try:
        tokenizer = unspool.load_tokenizer("openai-community/gpt2")
    except SourceError as error:
        pytest.skip(f"the hub is out of reach: {error}")
    assert tokenizer.encode("Hello world<|endoftext|>") == [15496, 995, 50256]


def test_the_work_for_a_tokenizer_is_done_once():
    tokenizer = byte_level(("</think>",))
    one, other = (unspool.pipeline_for("kimi_k2", tokenizer=tokenizer) for _ in range(2))
    assert one.stages[0].keywords["controls"] is other.stages[0].keywords["controls"]


def test_errors_name_the_cause(tmp_path):
    with pytest.raises(UsageError, match="there is no folder"):
        unspool.load_tokenizer(tmp_path / "absent")
    with pytest.raises(UsageError, match="has neither"):
        unspool.load_tokenizer(tmp_path)
    (tmp_path / "tokenizer.json").write_text("version https://git-lfs")
    with pytest.raises(UsageError, match="cannot be read"):
        unspool.load_tokenizer(tmp_path)
