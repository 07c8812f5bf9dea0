"""A silence is filled with real events, whether or not frames arrive in it."""

import asyncio
import contextvars
from contextlib import aclosing

import anyio
import pytest
from anthropic.types import RawMessageStreamEvent
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from unspool import ArgumentsDelta, CallEnd, CallStart, ContentDelta, Finish, ReasoningDelta
from unspool.wire import ChatEncoder, MessagesEncoder, ResponsesEncoder
from unspool.wire.messages_reader import Messages

TYPES = {
    ChatEncoder: ChatCompletionChunk,
    ResponsesEncoder: ResponseStreamEvent,
    MessagesEncoder: RawMessageStreamEvent,
}
either_loop = pytest.mark.parametrize("backend", ["asyncio", "trio"])


def is_empty(event):
    if "choices" in event:
        return event["choices"] == [{"index": 0, "delta": {}, "finish_reason": None}]
    if event["type"] == "content_block_delta":
        return "" in event["delta"].values()
    return event["type"] == "response.in_progress"


@either_loop
@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("busy", [True, False], ids=["held-frames", "no-frames"])
def test_a_held_call_keeps_the_stream_alive(backend, kind, busy):
    events = []

    async def frames():
        yield [CallStart(0, "write", "x")]
        while sum(map(is_empty, events)) < 4:
            await anyio.sleep(0.001)
            if busy:
                yield [ArgumentsDelta(0, " ")]
        yield [CallEnd(0, "write", "{}", "x"), Finish("tool_calls")]

    async def read():
        with anyio.fail_after(10):
            async for event in kind("m").events(frames(), keep_alive=0.005):
                events.append(event)

    anyio.run(read, backend=backend)
    TypeAdapter(list[TYPES[kind]]).validate_python(events)
    assert "write" in str(events)
    if kind is ResponsesEncoder:
        assert [event["sequence_number"] for event in events] == list(range(len(events)))


def test_hidden_reasoning_gets_empty_deltas_in_its_own_block():
    encoder = MessagesEncoder("m", omit_thinking=True)
    events = encoder.keep_alive_events() + encoder.feed([ReasoningDelta("Secret.")])
    events += encoder.keep_alive_events()
    assert [e["content_block"]["type"] for e in events if "content_block" in e] == ["thinking"]
    empty = {"type": "thinking_delta", "thinking": ""}
    assert [e["delta"] for e in events if "delta" in e] == [empty, empty]


def test_a_block_that_stayed_empty_changes_no_later_prompt():
    def history(*blocks):
        question = {"role": "user", "content": "?"}
        messages = [question, {"role": "assistant", "content": list(blocks)}, question]
        return Messages().read({"max_tokens": 9, "messages": messages}, "m").chat["messages"]

    empty = MessagesEncoder("m").keep_alive_events()[1]["content_block"]
    said = {"type": "text", "text": "Hi."}
    assert history(empty, said, empty) == history(said)


def test_a_choice_that_has_finished_gets_no_more_chunks():
    encoder = ChatEncoder("m", n=2)
    encoder.feed([Finish("stop")], 0)
    assert [chunk["choices"][0]["index"] for chunk in encoder.keep_alive_events()] == [1]


@either_loop
@pytest.mark.parametrize("chunks", [1, 3], ids=["between-frames", "in-a-silence"])
def test_closing_the_stream_closes_its_frames(backend, chunks):
    closed, request = [], contextvars.ContextVar("request")

    async def frames():
        try:
            with anyio.CancelScope():  # it must be left in the task that entered it
                yield [ContentDelta("a")]
                await anyio.sleep_forever()
        finally:
            closed.append(request.get())

    async def read():
        request.set("mine")
        async with aclosing(ChatEncoder("m").stream(frames(), keep_alive=0.005)) as stream:
            for _ in range(chunks):
                await anext(stream)
        assert closed == ["mine"]

    anyio.run(read, backend=backend)


async def test_a_cancelled_reader_closes_the_frames():
    waiting, closed = asyncio.Event(), []

    async def frames():
        try:
            waiting.set()
            yield await asyncio.Future()
        finally:
            await asyncio.sleep(0)
            closed.append(True)

    task = asyncio.ensure_future(anext(ChatEncoder("m").stream(frames())))
    await waiting.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert closed


async def test_an_error_is_sent_and_then_raised():
    async def frames():
        yield [ContentDelta("a")]
        raise KeyError("mine")

    stream = ChatEncoder("m").stream(frames())
    await anext(stream)
    assert b"server_error" in await anext(stream)
    with pytest.raises(KeyError, match="mine"):
        await anext(stream)


@either_loop
def test_a_slow_client_slows_the_source_and_another_task_may_close_it(backend):
    log = []

    async def frames():
        try:
            while True:
                log.append("read")
                yield [ContentDelta("a")]
        finally:
            log.append("closed")

    async def read():
        stream = ChatEncoder("m").stream(frames())
        for _ in range(2):
            await anext(stream)
            await anyio.wait_all_tasks_blocked()
        async with anyio.create_task_group() as group:
            group.start_soon(stream.aclose)
        assert log == ["read", "read", "closed"]

    anyio.run(read, backend=backend)
