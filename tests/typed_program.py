"""Annotated uses of the public names, for test_docs_types.py to give to mypy. It is never run."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import assert_type

import unspool
from unspool import Event, Frame, TokenDelta
from unspool.engines import Vllm
from unspool.recordings import open_recording
from unspool.stages import drain_calls
from unspool.wire import ChatEncoder


async def from_iterable(frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
    async for frame in frames:
        yield frame


async def from_iterator(frames: AsyncIterator[Frame], *, n: int = 1) -> AsyncGenerator[Frame, None]:
    async for frame in frames:
        yield frame * n


async def keep(event: Event) -> list[Event]:
    return [event]


async def words() -> AsyncIterator[str]:
    yield "Hi."


pipeline = unspool.pipeline_for("kimi_k2") | from_iterable | from_iterator
pipeline = from_iterable | pipeline | partial(from_iterator, n=2) | unspool.map_events(keep)
pipeline = unspool.Pipeline(pipeline, from_iterator).insert(from_iterator, after=drain_calls)


async def serve(engine: Vllm, encoder: ChatEncoder) -> None:
    async with aclosing(engine.complete("Hi.")) as deltas, pipeline(deltas) as frames:
        assert_type(await anext(deltas), TokenDelta)
        assert_type(await anext(frames), Frame)
    async with aclosing(encoder.stream(pipeline(words()))) as body:
        assert_type(await anext(body), bytes)
    async with aclosing(encoder.events(unspool.record(pipeline, ["Hi."], "a.jsonl"))) as events:
        await anext(events)
    async with aclosing(open_recording("a.jsonl").deltas()) as saved, aclosing(pipeline(saved)):
        pass
    async with unspool.replay("a.jsonl") as replayed:
        assert_type(await unspool.collect(replayed), unspool.Message)
