"""Finds the formats that read an output cleanly, and better than the one that was given."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from unspool.cli.checking.rechunking import join_deltas
from unspool.events import Code, Message, TokenDelta, UsageError
from unspool.formats.registry import all_formats
from unspool.recordings import Recording
from unspool.runtime.compose import parse_deltas


def better_formats(
    recording: Recording, options: dict[str, Any], given: Message, markers: frozenset[str]
) -> list[str]:
    """`markers` are those of the format that read `given`.

    Any format reads foreign markers as text and finds no fault. So a better one must find more
    calls, leave less as text, or have as its own a syntax that was irregular. It must also know the
    markers that counted, and it gains nothing by counting one that was only quoted.
    """
    prose = _prose(given)
    best = _merit(given)
    names: list[str] = []
    for name, message in _readings(recording, options):
        is_clean = all(note.code is Code.INCOMPLETE_RECORDING for note in message.diagnostics)
        if message.aborted_calls or not is_clean or _merit(message) <= _merit(given):
            continue
        left = _prose(message)
        surplus = [left.count(marker) - prose.count(marker) for marker in markers]
        has_more_calls = len(message.tool_calls) > len(given.tool_calls)
        if any(count > 0 or (count < 0 and not has_more_calls) for count in surplus):
            continue
        if _merit(message) > best:
            best, names = _merit(message), []
        if _merit(message) == best:
            names.append(name)
    return names


def _readings(recording: Recording, options: dict[str, Any]) -> Iterator[tuple[str, Message]]:
    deltas = [delta for _, delta in recording.steps]
    ending = [TokenDelta("", (), d.finish_reason, d.stop) for d in deltas if d.finish_reason]
    if len(deltas) > 1:  # few deltas are quick to read
        deltas = [*join_deltas(deltas, None), *ending]
    recording = replace(recording, steps=[(0.0, delta) for delta in deltas])
    for format in all_formats():
        with suppress(UsageError):  # as when the tokenizer or the prompt is not this format's
            pipeline = recording.pipeline(format, **options)
            yield format.name, parse_deltas(pipeline, (delta for _, delta in recording.timed()))


def _prose(message: Message) -> str:
    return "".join((message.reasoning, message.content, *message.channels.values()))


def _merit(message: Message) -> tuple[int, int, bool]:
    is_regular = all(note.code is not Code.IRREGULAR_SYNTAX for note in message.diagnostics)
    return len(message.tool_calls), -len("".join(_prose(message).split())), is_regular
