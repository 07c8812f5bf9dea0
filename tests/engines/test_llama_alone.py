"""What the gateway learns from a real llama-server, held against the model's own files."""

import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

import unspool
from support import tool
from support.namespace import needs_namespace
from support.real_model import gateway, llama_server
from support.vocabularies import byte_level
from unspool.engines import find_engine
from unspool.model.served import load_served

pytestmark = needs_namespace

TOOLS = [tool("weather", city="string")]
QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
QUOTED = "<tools> <tool_call></tool_call><|end_of_text|><|start_of_role|> \0 東"


@pytest.fixture(scope="module")
def upstream():
    with llama_server() as url:
        yield url


@pytest.fixture(scope="module")
def url(upstream):
    with gateway(upstream, "--workers", "2") as url:
        yield url


@pytest.fixture(scope="module")
def folder():
    return Path(os.environ["REAL_MODEL"]).with_suffix("")


def chat(url, *messages, **fields):
    body = {"messages": messages, "tools": TOOLS, "temperature": 0, "max_tokens": 40, **fields}
    reply = httpx2.post(f"{url}/v1/chat/completions", json=body, timeout=120, trust_env=False)
    assert reply.status_code == 200, reply.text
    return reply.json()


def history(result):
    function = {"name": "weather", "arguments": '{"city": "Paris"}'}
    call = {"id": "1", "type": "function", "function": function}
    calling = {"role": "assistant", "content": "", "tool_calls": [call]}
    return [QUESTION, calling, {"role": "tool", "tool_call_id": "1", "content": result}]


def test_a_prompt_has_the_ids_that_the_models_own_files_give(upstream, folder):
    lent, own = load_served(find_engine(upstream)), unspool.load(folder)
    assert lent.format.name == own.format.name
    assert dict(lent.vocabulary.controls) == dict(own.vocabulary.controls)

    def ids(model, result):
        turn = unspool.prepare({"messages": history(result), "tools": TOOLS}, model)
        return turn.prompt.encode(model.vocabulary)

    def controls(ids):
        return [i for i in ids if i in own.vocabulary.controls.values()]

    assert ids(lent, "Mild, 21 °C. 東京") == ids(own, "Mild, 21 °C. 東京")
    assert ids(lent, "cut \ud83d") == ids(own, "cut \ud83d")
    assert controls(ids(lent, QUOTED)) == controls(ids(own, "Mild."))
    assert QUOTED in own.vocabulary.decode(ids(lent, QUOTED))


def test_quoted_markers_and_the_servers_own_fields_are_taken(url):
    own = {"cache_prompt": False, "id_slot": 0, "repeat_penalty": 1.1, "dry_multiplier": 0.8}
    usage = chat(url, *history(QUOTED), max_tokens=2, **own)["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == 0


def test_turn_two_reuses_the_cache_as_on_the_servers_own_route(url, upstream):
    def tokens_read_anew(url):
        calling = chat(url, QUESTION)["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": calling["tool_calls"][0]["id"], "content": "Mild"}
        usage = chat(url, QUESTION, calling, result, max_tokens=1)["usage"]
        return usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]

    assert tokens_read_anew(url) <= tokens_read_anew(upstream)


def test_a_wrong_set_up_is_named_and_the_right_one_is_not(upstream, folder, tmp_path):
    def refusal(*options):
        command = [sys.executable, "-m", "unspool", "serve", "--upstream", upstream, *options]
        return subprocess.run(command, capture_output=True, text=True, timeout=120).stderr

    byte_level(("<tool_call>",)).save(str(tmp_path / "tokenizer.json"))
    assert "is not the engine's" in refusal("--model", folder, "--tokenizer", tmp_path)
    assert "the engine is llama, not vllm" in refusal("--engine", "vllm")
    assert load_served(find_engine(upstream), folder).name == str(folder)
