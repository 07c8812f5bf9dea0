"""Helpers for testing your own stages and formats."""

import itertools
import json
import random
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from unspool.events import Event, Frame, Message, TokenDelta
from unspool.model.build import pipeline_for
from unspool.model.loading import ModelSource, load
from unspool.runtime.compose import Pipeline, parse_deltas
from unspool.runtime.runner import Stage, function_of
from unspool.stages import assign_ids

__all__ = ["check_chunkings", "check_round_trip", "chunkings", "run_stage"]


async def run_stage(stage: Stage, frames: Iterable[Iterable[Event]]) -> list[Frame]:
    """The frames that `stage` yields for exactly these frames; no end signal is added."""

    async def source() -> AsyncIterator[Frame]:
        for frame in frames:
            yield list(frame)

    return [list(frame) async for frame in stage(source())]


def chunkings(text: str, *, cuts: int = 400) -> Iterator[list[str]]:
    """Ways to cut `text`: whole, by character, in seeded random groups, and in two.

    It is cut in two at every position, or at `cuts` of them if it is longer than that.
    """
    yield [text]
    yield list(text)
    rng = random.Random(0)
    for longest in (3, 8, 30):
        edges = [0]
        while edges[-1] < len(text):
            edges.append(edges[-1] + rng.randint(1, longest))
        yield [text[start:end] for start, end in itertools.pairwise(edges)]
    positions = range(1, len(text))
    for at in positions if len(positions) <= cuts else rng.sample(positions, cuts):
        yield [text[:at], text[at:]]


def check_chunkings(
    pipeline: Pipeline, text: str, finish_reason: str = "stop", *, cuts: int = 400
) -> Message:
    """Assert that all `chunkings` of `text` give one message, and return it.

    Ids that the pipeline would make up are `call_0`, `call_1` and so on.
    """
    whole, *others = chunkings(text, cuts=cuts)
    expected = _parse(pipeline, whole, finish_reason)
    for chunks in others:
        found = _parse(pipeline, chunks, finish_reason)
        if found != expected:
            raise AssertionError(f"cut as {chunks!r}, the text gives\n{found}\nand not\n{expected}")
    return expected


def check_round_trip(model: ModelSource, message: Message, **options: Any) -> Message:
    """Write `message` in a format's syntax, and assert that every chunking reads it back.

    `options` go to `pipeline_for`. Ids are not compared, and there must be no diagnostic.
    """
    loaded = load(model, options.pop("tokenizer", None), options.pop("template", None))
    text = loaded.format.write(message, options.get("thinking"))
    found = check_chunkings(pipeline_for(loaded, **options), text)
    if _meaning(found) != _meaning(message) or found.diagnostics:
        raise AssertionError(f"{text!r} gives\n{found}\nand not\n{message}")
    return found


def _parse(pipeline: Pipeline, chunks: Sequence[str], finish_reason: str) -> Message:
    if assign_ids in map(function_of, pipeline.stages):
        ids = map("call_{}".format, itertools.count())
        pipeline = pipeline.replace(assign_ids, partial(assign_ids, new_id=ids.__next__))
    return parse_deltas(pipeline, [*chunks, TokenDelta("", finish_reason=finish_reason)])


def _meaning(message: Message) -> object:
    calls = [(call.name, json.dumps(json.loads(call.arguments))) for call in message.tool_calls]
    return message.reasoning, message.content, message.channels, calls
