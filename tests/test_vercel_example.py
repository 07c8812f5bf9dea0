"""docs/examples/vercel_ai.py, and with it what a subclass of `Encoder` gets for nothing."""

import asyncio
import json
import runpy

import pytest

import unspool
from support import ROOT

EXAMPLE = runpy.run_path(str(ROOT / "docs" / "examples" / "vercel_ai.py"))
UIMessageEncoder = EXAMPLE["UIMessageEncoder"]
PIPELINE = unspool.pipeline_for("hermes")
BEGUN = '<think>Hm.</think>So.<tool_call>{"name": "f", "arguments": {"a": 1'
TEXTS = [f"{kind}-{step}" for kind in ("reasoning", "text") for step in ("start", "delta", "end")]
CALL = ["tool-input-start", "tool-input-delta", "tool-input-available"]


def events_in(body):
    *lines, done = body.split("\n\n")[:-1]
    assert done == "data: [DONE]"
    return [json.loads(line.removeprefix("data: ")) for line in lines]


async def sent(deltas, **options):
    chunks = [data async for data in UIMessageEncoder(**options).stream(PIPELINE(deltas))]
    return events_in(b"".join(chunks).decode())


def types(events):
    return [event["type"] for event in events]


async def test_it_runs(capsys):
    await EXAMPLE["main"]()
    inputs = [event["input"] for event in events_in(capsys.readouterr().out) if "input" in event]
    assert inputs == [{"city": "Paris"}, {"city": "Tokyo"}]


async def test_a_whole_turn():
    events = await sent([BEGUN, "}}</tool_call>"])
    assert types(events) == ["start", "start-step", *TEXTS, *CALL, "finish-step", "finish"]
    assert [event["delta"] for event in events if "delta" in event] == ["Hm.", "So."]
    assert [event["id"] for event in events if "id" in event] == [*"111222"]
    assert len({event["toolCallId"] for event in events[-5:-2]}) == 1
    assert events[-1]["finishReason"] == "tool-calls"


async def test_a_cut_call_is_never_sent_or_else_is_an_error():
    deltas = [BEGUN, unspool.TokenDelta("", finish_reason="length")]
    events = await sent(deltas)
    assert types(events)[2:] == [*TEXTS, "finish-step", "finish"]
    assert events[-1]["finishReason"] == "length"
    streamed = types(await sent(deltas, stream_calls=True))
    assert [*dict.fromkeys(streamed)][2:] == [*TEXTS, *CALL[:2], "error"]


async def test_a_lost_engine_is_an_error():
    async def source():
        yield "So."
        raise unspool.SourceError("The engine left.")

    assert (await sent(source()))[-1] == {"type": "error", "errorText": "The engine left."}


@pytest.mark.parametrize("before", [[], [BEGUN]])
async def test_a_silence_is_filled_and_closing_reaches_the_source(before):
    closed = asyncio.Event()

    async def source():
        try:
            for delta in before:
                yield delta
            await asyncio.Event().wait()
        finally:
            closed.set()

    stream = UIMessageEncoder().stream(PIPELINE(source()), keep_alive=0.01)
    async with asyncio.timeout(30):
        assert (await anext(stream)).startswith(b'data: {"type": "start"}')
        while await anext(stream) != b": keep-alive\n\n":
            pass
    await stream.aclose()
    assert closed.is_set()
