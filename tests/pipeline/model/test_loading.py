"""What a name brings with it is the same through every door, and is read once."""

import json
import pickle
import shutil
import sys

import pytest
from huggingface_hub import errors
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import unspool
from support.own_templates import template
from unspool.engines import Vllm
from unspool.formats import format_for
from unspool.gateway import create_app
from unspool.testing import check_round_trip

BODY = {"messages": [{"role": "user", "content": "a <|spare|> b"}]}
TEMPLATE = template("{{ m.content }}").source.replace("tools", "others")


@pytest.fixture
def folder(tmp_path):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    made = Tokenizer(models.BPE({char: i for i, char in enumerate(alphabet)}, []))
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    made.add_special_tokens(["<|over|>", "<|spare|>"])
    (folder := tmp_path / "saved").mkdir()
    made.save(str(folder / "tokenizer.json"))
    config = {"chat_template": TEMPLATE, "eos_token": "<|over|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture
def asked(folder, monkeypatch):
    """The files that were asked of a hub on which every model is `folder`."""
    names = []

    def download(repository, name, revision=None):
        names.append(name)
        if not (folder / name).exists():
            raise errors.EntryNotFoundError("absent")
        return folder / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return names


def test_a_model_serves_every_door_without_its_files(folder, tmp_path):
    model = unspool.load(folder)
    shutil.rmtree(folder)
    pipeline = pickle.loads(pickle.dumps(unspool.pipeline_for(model)))
    assert pipeline.parse(model.vocabulary.encode("Hi")).content == "Hi"
    prompt = unspool.render(BODY, pickle.loads(pickle.dumps(model)))
    assert unspool.prepare(BODY, model).prompt.text == prompt.text
    assert unspool.Rollout(BODY, model).ids == prompt.encode(model.vocabulary)
    assert unspool.structural_tag(BODY, model) is None
    assert check_round_trip(model, unspool.Message("", "Hi")).content == "Hi"
    assert create_app(model, Vllm("http://127.0.0.1:1")).routes
    assert unspool.load(model) is model


async def test_a_model_replays_and_cleans(tmp_path):
    model, path = unspool.load("hermes"), tmp_path / "turn.jsonl"
    live = await unspool.collect(unspool.record(unspool.pipeline_for(model), ["Hi"], path))
    assert await unspool.collect(unspool.replay(path, model)) == live
    chat = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    assert (await unspool.collect(unspool.clean_chat([chat], model))).content == "Hi"


def test_a_known_id_downloads_only_for_a_prompt_and_then_brings_its_tokenizer(asked):
    name = "loading/Qwen3-8B"
    assert unspool.load(name).format is format_for(name)
    unspool.pipeline_for(name).parse("Hi")
    unspool.structural_tag(BODY, name)
    assert not asked
    assert 257 not in unspool.Rollout(BODY, name).ids  # the user's <|spare|> stays text
    assert "tokenizer.json" in asked
    asked.clear()
    unspool.prepare(BODY, name)
    assert not asked


def test_an_unknown_id_brings_its_tokenizer_at_once(asked):
    assert unspool.load("loading/unheard-of").vocabulary.controls["<|spare|>"] == 257


def test_parsing_text_needs_no_extra_for_the_folders_tokenizer(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert unspool.pipeline_for(folder).parse("Hi").content == "Hi"


def test_a_damaged_tokenizer_stops_a_server_but_not_parsing(folder):
    (folder / "tokenizer.json").write_text("version https://git-lfs")
    assert unspool.pipeline_for(folder).parse("Hi").content == "Hi"
    with pytest.raises(unspool.UsageError, match="cannot be read"):
        create_app(folder, Vllm("http://127.0.0.1:1"))


def test_a_model_takes_no_second_template():
    with pytest.raises(unspool.UsageError, match=r"give them to unspool\.load"):
        unspool.pipeline_for(unspool.load("hermes"), template=TEMPLATE)
