"""Helpers for testing your own stages and formats."""

import itertools
import json
import random
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Final

from msgspec.structs import replace

from unspool.events import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    ChannelDelta,
    ContentDelta,
    Event,
    Frame,
    Message,
    MessageBuilder,
    ReasoningDelta,
    TokenDelta,
    ValueDelta,
)
from unspool.model.build import pipeline_for
from unspool.model.loading import ModelSource, load
from unspool.runtime.compose import Pipeline
from unspool.runtime.runner import Stage, function_of
from unspool.stages import assign_ids

__all__ = ["check_chunkings", "check_round_trip", "chunkings", "run_stage"]

_SENT: Final = (ReasoningDelta, ContentDelta, ChannelDelta, CallStart, ArgumentsDelta, CallEnd)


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

    What is streamed must agree too: the order of texts and calls, and each call's fragments.
    Ids that the pipeline would make up are `call_0`, `call_1` and so on.
    """
    whole, *others = chunkings(text, cuts=cuts)
    expected = _parse(pipeline, whole, finish_reason)
    for chunks in others:
        found = _parse(pipeline, chunks, finish_reason)
        for part, wanted in zip(found, expected, strict=True):
            if part != wanted:
                raise AssertionError(
                    f"cut as {chunks!r}, the text gives\n{part}\nand not\n{wanted}"
                )
    return expected[0]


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


def _parse(pipeline: Pipeline, chunks: Sequence[str], finish_reason: str) -> tuple[Message, Frame]:
    if assign_ids in map(function_of, pipeline.stages):
        ids = map("call_{}".format, itertools.count())
        pipeline = pipeline.replace(assign_ids, partial(assign_ids, new_id=ids.__next__))
    with pipeline.parser() as parser:
        deltas: list[str | TokenDelta] = [*chunks, TokenDelta("", finish_reason=finish_reason)]
        events = [event for delta in deltas for event in parser.feed(delta)] + parser.finish()
    builder = MessageBuilder()
    builder.add(events)
    return builder.message(), _streamed(events)


def _streamed(events: Frame) -> Frame:
    """The events that clients are sent, with neighbouring pieces of one text joined.

    How much of a call was out before it was aborted may depend on the cuts, and is left out.
    """
    complete = {event.index for event in events if type(event) is CallEnd}
    sent = [
        event
        for event in events
        if isinstance(event, _SENT) and getattr(event, "text", None) != ""
        if not hasattr(event, "index") or event.index in complete
    ]
    values = [event for event in events if type(event) is ValueDelta and event.index in complete]
    out: Frame = []
    for blank, run in itertools.groupby([*sent, *values], _without_text):
        pieces: list[Any] = list(run)
        is_text = hasattr(blank, "text")
        out += [replace(blank, text="".join(p.text for p in pieces))] if is_text else pieces
    return out


def _without_text(event: Event) -> Event:
    return replace(event, text="") if hasattr(event, "text") else event


def _meaning(message: Message) -> object:
    calls = [(call.name, json.dumps(json.loads(call.arguments))) for call in message.tool_calls]
    return message.reasoning, message.content, message.channels, calls
