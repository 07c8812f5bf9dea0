"""The gateway sends the grammar for the token at which the engine starts, whatever its flag."""

import json

import httpx2
import pytest

import unspool
from support import tool
from support.gateways import CALLING, gateway
from unspool.engines import Sglang
from unspool.engines.vllm import _UNLIKELY_TEXT
from unspool.grammars.arguments import ValueGrammars

BODY = {
    "messages": [{"role": "user", "content": "Hi"}],
    "tools": [tool("weather")],
    "tool_choice": "required",
}


def grammar(after_reasoning):
    return unspool.structural_tag(BODY, "kimi_k3", after_reasoning=after_reasoning)


async def ask(url, **fields):
    async with httpx2.AsyncClient(trust_env=False) as http:
        reply = await http.post(url + "/v1/chat/completions", json=BODY | fields)
    assert reply.status_code == 200, reply.text


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize("held", [False, True])
async def test_vllm_is_tried_once(held, flag):
    trial = "Let me think" if held else _UNLIKELY_TEXT
    async with gateway(trial, CALLING, after_reasoning=flag) as (url, engine):
        engine.version = "0.35.0"
        await ask(url, n=2)
        await ask(url)
    assert grammar(held) != grammar(not held)
    assert [body["response_format"] for _, body in engine.requests[1:]] == [grammar(held)] * 3


async def test_choices_share_their_grammars_and_salts_do_not(monkeypatch):
    built, build = [], ValueGrammars.tagged_arguments
    monkeypatch.setattr(
        ValueGrammars, "tagged_arguments", lambda *a, **k: built.append(a) or build(*a, **k)
    )
    async with gateway("Let me think", CALLING) as (url, engine):
        engine.version = "0.35.0"
        await ask(url, n=8, cache_salt="eight choices")
        for_eight = len(built)
        await ask(url, cache_salt="one choice")
    assert len(built) == 2 * for_eight > 0


@pytest.mark.parametrize("flag", [False, True])
async def test_the_flag_decides_for_a_server_that_is_not_vllm_itself(flag):
    async with gateway(CALLING, after_reasoning=flag) as (url, engine):
        await ask(url)
    assert [body["response_format"] for _, body in engine.requests] == [grammar(flag)]


@pytest.mark.parametrize("flag", [False, True])
async def test_sglang_always_starts_at_the_first_token(flag):
    async with gateway(CALLING, kind=Sglang, after_reasoning=flag) as (url, engine):
        await ask(url)
        await ask(url, stop="END")
    completions, native = (body for _, body in engine.requests)
    assert completions["response_format"] == grammar(False)
    assert json.loads(native["sampling_params"]["structural_tag"]) == grammar(False)
