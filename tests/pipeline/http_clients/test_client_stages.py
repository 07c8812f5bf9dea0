"""The caller's stages, on a provider's stream."""

import json
from functools import partial

import anyio
import pytest
from msgspec.structs import replace

import unspool
from support.providers import (
    ASKED,
    DONE,
    LEAK,
    Body,
    async_sdk,
    call,
    chunk,
    chunks_of,
    joined,
    sdk,
    spelled,
    sse,
    through,
    whole,
)
from unspool import CallEnd, ContentDelta, ReasoningDelta, Stop, map_events
from unspool.stages import break_loops, redact, split_sentences


@map_events
def hide(event):
    if isinstance(event, ContentDelta | ReasoningDelta):
        return replace(event, text=event.text.replace("secret", "***"))
    if isinstance(event, CallEnd):
        return replace(event, arguments=event.arguments.replace("secret", "***"))
    return event


def logprobs(token):
    return {"logprobs": {"content": [{"token": token, "logprob": -0.5}]}}


@pytest.mark.parametrize("make", [whole, lambda *a, **k: sse(chunk(*a, **k), DONE)])
def test_what_a_stage_removes_survives_in_no_field(make):
    body = make(
        "tool_calls",
        beside={"text": "a secret", **logprobs("secret")},
        content="a secret",
        reasoning="my secret",
        reasoning_content="my secret",
        reasoning_details=[{"type": "reasoning.text", "text": "my secret", "signature": "c2ln"}],
        tool_calls=[call('{"city": "secret"}', index=0, extra_content="kept")],
    )
    text = through(body, stages=[hide]).text
    assert "secret" not in text
    assert (text.count("my ***"), text.count("a ***"), text.count("***")) == (3, 2, 6)
    assert "c2ln" in text
    assert "kept" in text


def test_logprobs_come_through_stages_that_change_nothing():
    given = [chunk(content=word, beside=logprobs(word)) for word in ("One", " two")]
    chunks = chunks_of(through(sse(*given, chunk("stop"), DONE), stages=[hide]))
    entries = [
        e for c in chunks for e in (c["choices"][0].get("logprobs") or {}).get("content", ())
    ]
    assert [entry["token"] for entry in entries] == ["One", " two"]


def test_the_finish_reason_follows_a_dropped_call():
    drop = map_events(lambda event: None if isinstance(event, CallEnd) else event)
    (choice,) = through(whole("tool_calls", tool_calls=[call("{}")]), stages=[drop]).json()[
        "choices"
    ]
    assert (choice["message"], choice["finish_reason"]) == ({"role": "assistant"}, "stop")


@pytest.mark.parametrize("reason", ["stop", "length", "content_filter"])
def test_a_stop_ends_the_stream_and_closes_the_providers(reason):
    stop = map_events(lambda event: Stop(reason) if event == ContentDelta("c") else event)
    body = Body(*map(sse, spelled("abcde", 1)))
    response = through(body, stages=[stop])
    chunks = chunks_of(response)
    assert (joined(chunks), joined(chunks, "finish_reason")) == ("ab", reason)
    assert response.content.endswith(DONE)
    assert (body.read, body.closed) == (3, True)
    (choice,) = through(whole(content="c"), stages=[stop]).json()["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("", reason)


def test_a_stop_ends_only_its_own_choice():
    stop = map_events(lambda event: Stop() if event == ContentDelta("!") else event)
    given = [
        chunk(content="!"),
        chunk(content="x"),
        chunk("length", 1, content="y"),
        chunk("length"),
    ]
    chunks = chunks_of(through(sse(*given, DONE), ASKED | {"n": 2}, stages=[stop]))
    assert [joined(chunks, index=i) for i in (0, 1)] == ["", "y"]
    assert [joined(chunks, "finish_reason", i) for i in (0, 1)] == ["stop", "length"]


async def shout(frames):
    async for frame in frames:
        await anyio.sleep(0.0001)
        yield [ContentDelta(e.text.upper()) if isinstance(e, ContentDelta) else e for e in frame]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_stage_may_await_on_the_async_client(backend):
    async def main():
        client = async_sdk(sse(*spelled(LEAK), chunk("stop"), DONE), stages=[shout])
        stream = await client.chat.completions.create(**ASKED, stream=True)
        return [chunk.to_dict() async for chunk in stream]

    chunks = anyio.run(main, backend=backend)
    assert joined(chunks) == "WAIT."
    assert json.loads(joined(chunks, "tool_calls")[0]["function"]["arguments"]) == {"city": "Köln"}


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_cancelling_reaches_a_waiting_stage_and_closes_all(backend):
    body, closed = Body(sse(chunk(content="a"))), []

    async def main():
        async def wait(frames):
            try:
                async for frame in frames:
                    scope.cancel()
                    await anyio.sleep_forever()
                    yield frame
            finally:
                closed.append(True)

        stream = await async_sdk(body, stages=[wait]).chat.completions.create(**ASKED, stream=True)
        with anyio.CancelScope() as scope:
            await anext(stream)

    anyio.run(main, backend=backend)
    assert closed
    assert body.closed


@pytest.mark.parametrize("backend", [None, "asyncio", "trio"])
def test_a_stage_that_awaits_is_refused_on_the_sync_client(backend):
    def ask():
        client = sdk(sse(chunk(content="a")), stages=[shout])
        with pytest.raises(unspool.UsageError, match="use async_http_client"):
            list(client.chat.completions.create(**ASKED, stream=True))

    async def main():
        ask()

    anyio.run(main, backend=backend) if backend else ask()


def test_the_stock_stages():
    stages = [break_loops, partial(redact, pattern=r"sk-\w+"), split_sentences]
    said = [chunk(content=text, beside=logprobs(text)) for text in ("Use s", "k-hush. G", "o.")]
    asked = chunk("tool_calls", tool_calls=[call('{"city": "sk-hush"}', index=0)])
    response = through(sse(*said, asked, DONE), stages=stages)
    assert "hush" not in response.text
    chunks = chunks_of(response)
    assert joined(chunks) == "Use [redacted]. Go."
    assert joined(chunks, "tool_calls")[0]["function"]["arguments"] == '{"city": "[redacted]"}'
    looping = sse(*[chunk(content="Let me think again. ")] * 200, chunk("stop"), DONE)
    assert joined(chunks_of(through(looping, stages=stages)), "finish_reason") == "length"


@pytest.mark.parametrize("other", ["sk-hush", "Ho"])
def test_a_redacted_alternative_is_not_in_the_logprobs(other):
    entry = {"token": "Hi", "logprob": -0.5, "top_logprobs": [{"token": other, "logprob": -2}]}
    body = sse(chunk(content="Hi", beside={"logprobs": {"content": [entry]}}), chunk("stop"), DONE)
    text = through(body, stages=[partial(redact, pattern=r"sk-\w+")]).text
    assert (other in text) == (other == "Ho")


def test_stages_see_a_refusal():
    body = sse(chunk(refusal="Not s"), chunk(refusal="k-hush"), chunk("stop"), DONE)
    chunks = chunks_of(through(body, stages=[partial(redact, pattern=r"sk-\w+")]))
    assert joined(chunks, "refusal") == "Not [redacted]"
    assert through(body).content == through(body, stages=[hide]).content


@pytest.mark.parametrize("model", ["qwen/qwen3-235b-a22b-thinking-2507", "openrouter/auto"])
def test_an_endpoint_that_streams_reasoning_with_no_opening_tag(model, tmp_path):
    body = sse(*(chunk(content=t) for t in ("Hm", ".</th", "ink>Hi", ".")), chunk("stop"), DONE)
    chunks = chunks_of(through(body, model=model, starts_in_reasoning=True, record=tmp_path))
    assert (joined(chunks, "reasoning"), joined(chunks)) == ("Hm.", "Hi.")
    [file] = tmp_path.iterdir()
    message = anyio.run(unspool.collect, unspool.replay(file))
    assert (message.reasoning, message.content) == ("Hm.", "Hi.")
