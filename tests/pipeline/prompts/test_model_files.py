"""A model's files give the prompt that transformers would, or an error."""

import json
import sys
from types import SimpleNamespace

import pytest
from huggingface_hub import errors

import unspool
from support.vocabularies import byte_level, kimi
from unspool.engines import LlamaServer, Sglang, Vllm
from unspool.gateway import create_app

TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
PROMPT = "<|im_start|>Hi<|im_end|>"
BODY = {"messages": [{"role": "user", "content": "Hi"}]}


def prompt(**files):
    return unspool.render(BODY, "hermes", **files).text


def saved(folder, **files):
    byte_level(("<|im_start|>", "<|im_end|>")).save(str(folder / "tokenizer.json"))
    for name, value in files.items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    return folder


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"Entry not found",
        b"version https://git-lfs.github.com/spec/v1\n",
        TEMPLATE.encode("utf-16-le"),
        TEMPLATE.encode("utf-16"),
        f"<!DOCTYPE html><pre>{TEMPLATE}</pre>".encode(),
        json.dumps(TEMPLATE).encode(),
        json.dumps({"chat_template": TEMPLATE}).encode(),
    ],
)
def test_a_file_that_is_no_template_is_refused(data, tmp_path):
    (file := tmp_path / "chat_template.jinja").write_bytes(data)
    for source in (file, tmp_path):
        with pytest.raises(unspool.UsageError, match="template"):
            prompt(template=source)


def test_a_json_file_gives_its_template(tmp_path):
    saved(tmp_path, chat_template={"chat_template": TEMPLATE})
    assert prompt(template=tmp_path / "chat_template.json") == PROMPT


@pytest.mark.parametrize(
    ("config", "legacy"),
    [
        ({}, {"sep_token": {"content": "<s>"}}),
        ({"sep_token": "<s>", "add_bos_token": True}, {}),
        ({"extra_special_tokens": {"sep_token": "<s>"}}, {}),
    ],
)
def test_a_template_gets_every_named_token(config, legacy, tmp_path):
    config = config | {"chat_template": "{{ sep_token }}" + TEMPLATE}
    folder = saved(tmp_path, tokenizer_config=config, special_tokens_map=legacy)
    assert prompt(tokenizer=folder) == "<s>" + PROMPT


@pytest.mark.parametrize(
    "code",
    [
        "{{ dict.update(messages[0], content='x') }}",
        "{% set ns = namespace(_x=1) %}",
        "{% set ns = namespace() %}{% set ns._x = 1 %}",
    ],
)
def test_the_sandbox_refuses_what_transformers_does(code):
    with pytest.raises(unspool.UnspoolError):
        prompt(template=code + TEMPLATE)


def test_the_sandbox_still_makes_dicts_and_namespaces():
    code = "{% set ns = namespace(dict(a=1)) %}{% set ns.b = dict.fromkeys('k') %}"
    assert prompt(template=code + "{{ ns.a }}{{ ns.b | first }}" + TEMPLATE) == "1k" + PROMPT


def test_a_template_is_not_ignored_for_want_of_jinja(monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(unspool.UsageError, match=r"\[templates\]"):
        unspool.pipeline_for("Qwen/Qwen3-8B", template=TEMPLATE)
    assert unspool.pipeline_for("Qwen/Qwen3-8B").parse("Hi").content == "Hi"


@pytest.mark.parametrize("status", [404, 429, 503, None])
def test_only_a_404_shows_that_the_hub_lacks_a_file(status, tmp_path, monkeypatch):
    saved(tmp_path, tokenizer_config={"chat_template": TEMPLATE})

    def download(repository, name, revision=None):
        if (tmp_path / name).exists():
            return tmp_path / name
        cause = OSError("no answer")
        cause.response = status and SimpleNamespace(status_code=status)
        raise errors.LocalEntryNotFoundError("not in the cache") from cause

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    if status == 404:
        assert prompt(tokenizer=unspool.load_tokenizer("acme/model")) == PROMPT
    else:
        with pytest.raises(unspool.SourceError, match="out of reach"):
            unspool.load_tokenizer("acme/model")


@pytest.mark.parametrize("engine", [LlamaServer, Sglang])
def test_the_gateway_never_lets_an_engine_double_bos(engine, tmp_path):
    url, with_bos = "http://127.0.0.1:1", "{{ bos_token }}" + TEMPLATE
    with pytest.raises(unspool.UsageError, match="--tokenizer"):
        create_app("llama3", engine(url), template=with_bos)
    assert create_app("llama3", engine(url), template=TEMPLATE).routes
    assert create_app("llama3", engine(url), template=with_bos, tokenizer=saved(tmp_path)).routes
    assert create_app("llama3", Vllm(url), template=with_bos).routes


@pytest.mark.parametrize(("model", "template"), [("kimi_k2", TEMPLATE), ("kimi_k3", None)])
def test_all_of_kimis_special_tokens_are_known_with_no_tokenizer(model, template):
    for token in kimi(model).controls:
        body = {"messages": [{"role": "user", "content": f"[TODO] {token}"}]}
        turn = unspool.prepare(body, model, template=template)
        assert turn.prompt.quoted(turn.markers | turn.prompt.written_tokens) == [token]


@pytest.mark.parametrize("lead", ["word " * 79_999, "." * 24_995], ids=["block", "run"])
def test_kimis_cuts_in_long_text_spare_control_tokens(lead):
    tokenizer = kimi("kimi_k2")
    expected = [*tokenizer.encode(lead), tokenizer.controls["<|im_end|>"], *tokenizer.encode("Hi")]
    assert tokenizer.encode(lead + "<|im_end|>Hi") == expected
