"""The model samples and stops as its files say, whatever the engine knows of them."""

import copy
import json

import httpx2
import pytest

from support.gateways import gateway
from support.servers import eventually
from support.vocabularies import stand_in
from unspool.engines import LlamaServer, Sglang, Vllm
from unspool.formats import format_for
from unspool.tokenizers.model_config import read_settings

TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"


async def ask(url, **fields):
    body = {"messages": [{"role": "user", "content": "Hi"}], **fields}
    async with httpx2.AsyncClient(trust_env=False) as http:
        return (await http.post(url + "/v1/chat/completions", json=body)).json()


@pytest.mark.parametrize("options", [{}, {"tokenizer": None}])
@pytest.mark.parametrize("kind", [Vllm, Sglang, LlamaServer])
async def test_an_engine_that_writes_past_the_turn_is_stopped(kind, options):
    output = "Hello.<|im_end|>And more"
    async with gateway(output, model="hermes", kind=kind, template=TEMPLATE, **options) as both:
        url, engine = both
        engine.ending = "stall"
        reply = await ask(url)
        await eventually(lambda: not engine.open)
        turn = len(engine.tokenizer.encode("Hello.<|im_end|>"))
        engine.ending = "stop"
        at_the_limit, unstopped = await ask(url, max_tokens=turn), await ask(url, ignore_eos=True)
    for [choice] in (reply["choices"], at_the_limit["choices"]):
        assert (choice["message"]["content"], choice["finish_reason"]) == ("Hello.", "stop")
    assert reply["usage"]["completion_tokens"] == turn < unstopped["usage"]["completion_tokens"]


@pytest.mark.parametrize("stop", [None, "END"])
async def test_sglang_gets_the_models_defaults_where_the_request_has_none(stop):
    files = {"generation_config.json": json.dumps({"temperature": 0.6, "top_k": 20, "top_p": None})}
    tokenizer = copy.copy(stand_in(format_for("hermes")))
    tokenizer.config = read_settings(files.get)
    options = {"model": "hermes", "template": TEMPLATE, "tokenizer": tokenizer}
    async with gateway("Hello.", kind=Sglang, **options) as (url, engine):
        await ask(url, temperature=0, stop=stop)
    [(_, body)] = engine.requests
    sent = body.get("sampling_params", body)
    assert (sent["temperature"], sent["top_k"], "top_p" in sent) == (0, 20, False)
