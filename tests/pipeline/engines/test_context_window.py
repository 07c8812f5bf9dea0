import asyncio
import json

import httpx2
import pytest

from support.gateways import ANSWER, gateway, written
from support.servers import ScriptedEngine, serving
from support.vocabularies import stand_in
from unspool.engines import EngineError, LlamaServer, Sglang, Vllm
from unspool.engines.context_window import ContextOverflow, is_overflow, refit
from unspool.wire import ChatEncoder, MessagesEncoder, ResponsesEncoder

TOKENIZER = stand_in("kimi_k3")


def engine_with(window, tells=True):
    engine = ScriptedEngine(TOKENIZER, written(ANSWER))
    engine.window, engine.tells_window = window, tells
    return engine


def limits(engine):
    settings = (body.get("sampling_params", body) for _, body in engine.requests)
    return [s.get("max_tokens") or s.get("max_new_tokens") or s["n_predict"] for s in settings]


async def finish(deltas):
    return [delta async for delta in deltas][-1].finish_reason


@pytest.mark.parametrize("kind", [Vllm, Sglang, LlamaServer])
async def test_limits_are_fitted_and_the_engine_is_asked_once(kind):
    async with serving(engine := engine_with(500)) as url:
        source = kind(url)
        asks = (source.complete([1] * 100, max_tokens=limit) for limit in (None, 9000, 300))
        assert engine.lookups == []
        assert await asyncio.gather(*map(finish, asks)) == ["stop"] * 3
    assert (sorted(limits(engine)), len(engine.lookups)) == ([300, 400, 400], 1)


@pytest.mark.parametrize("tells", [True, False])
@pytest.mark.parametrize("kind", [Vllm, Sglang, LlamaServer])
async def test_a_text_prompt_gets_the_room_that_the_engine_counts(kind, tells):
    async with serving(engine := engine_with(500, tells)) as url:
        source = kind(url)
        assert await finish(source.complete("Hello there")) == "stop"
        assert limits(engine)[1:] == [500 - len(TOKENIZER.encode("Hello there"))]
        with pytest.raises(EngineError, match=r"too long.*context length is 500") as caught:
            await finish(source.complete("Hello there " * 500))
    assert (caught.value.code, len(engine.lookups)) == ("context_length_exceeded", 1)


async def test_a_given_window_is_not_asked_for():
    async with serving(engine := engine_with(500)) as url:
        source = Vllm(url, context_length=101)
        assert await finish(source.complete([1] * 100, min_tokens=5)) == "length"
        with pytest.raises(EngineError, match="prompt is too long: 101 tokens > 100 maximum"):
            await finish(source.complete([1] * 101))
    assert (limits(engine), engine.requests[0][1]["min_tokens"], engine.lookups) == ([1], 1, [])


async def test_an_engine_that_was_loading_is_asked_again():
    replies = [httpx2.Response(503), httpx2.Response(200, json={"data": [{"max_model_len": 9}]})]
    async with httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: replies.pop(0))) as http:
        source = Vllm("http://127.0.0.1", client=http)
        assert [await source.context_length() for _ in range(3)] == [None, 9, 9]


@pytest.mark.parametrize(
    ("refusal", "room"),
    [
        ("max_tokens=4000 cannot be greater than max_model_len=2048.", 2047),
        ("maximum context length is 4047 tokens: 69 tokens from the input messages", 3978),
        ("maximum context length is 4096 tokens. However, you requested 4100 tokens", 3996),
        ("context length is 4096; you requested 4000 output and at least 97 input tokens", 2000),
        ("maximum context length is 4096 tokens; it contains at least 4097 input tokens", None),
        ("request (5000 tokens) exceeds the available context size (4096 tokens)", None),
        ("Input length (5000 tokens) exceeds the maximum allowed length (4090 tokens).", None),
    ],
)
def test_refusals_are_read(refusal, room):
    assert is_overflow(EngineError(refusal, 400))
    if room is None:
        with pytest.raises(ContextOverflow):
            refit(4000, refusal)
    else:
        assert refit(4000, refusal) == room


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ["chat/completions", "responses", "messages"])
async def test_an_overflow_is_a_400_with_its_code(path, stream):
    said = [{"role": "user", "content": "Hi " * 500}]
    body = {"input": said} if path == "responses" else {"messages": said, "max_tokens": 9}
    async with gateway(ANSWER) as (url, engine), httpx2.AsyncClient(trust_env=False) as http:
        engine.window, engine.tells_window = 200, stream
        reply = await http.post(f"{url}/v1/{path}", json=body | {"stream": stream})
    error = reply.json()["error"]
    assert (reply.status_code, error["code"]) == (400, "context_length_exceeded")
    assert "maximum context length is 200" in error["message"]


@pytest.mark.parametrize("kind", [ChatEncoder, ResponsesEncoder, MessagesEncoder])
async def test_a_stream_that_has_begun_carries_the_code(kind):
    async def frames():
        yield []
        raise ContextOverflow("by far")

    last = [event async for event in kind("m").events(frames())][-1]
    assert '"code": "context_length_exceeded"' in json.dumps(last)
