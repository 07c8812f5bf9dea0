"""Parses one stream as it was cut and in a few other ways, each in linear time."""

import codecs
import dataclasses
from collections.abc import Iterable, Iterator
from itertools import count, groupby, islice
from typing import Any

from msgspec.structs import replace

from unspool.events import Message, TokenDelta
from unspool.formats import Format
from unspool.recordings.recording import Recording
from unspool.runtime.compose import parse_deltas
from unspool.stages.lexing.vocabulary import Vocabulary
from unspool.tokenizers.adapt import vocabulary_of


def compare_chunkings(
    recording: Recording, model: str | Format | None, options: dict[str, Any], fast: bool
) -> tuple[Message, str | None]:
    """The stream's message, and how another chunking changes it, if one does and is tried."""
    numbers = count()
    pipeline = recording.pipeline(model, new_id=lambda: f"call_{next(numbers)}", **options)

    def parse(deltas: Iterable[TokenDelta], ending: Iterable[TokenDelta] = ()) -> Message:
        nonlocal numbers
        numbers = count()
        steps = ((0.0, delta) for part in (deltas, ending) for delta in part)
        timed = dataclasses.replace(recording, steps=steps).timed()
        message = parse_deltas(pipeline, (delta for _, delta in timed))
        # Both count tokens, and are only as fine as the deltas.
        return replace(message, usage=None, spans=None)

    recorded = [delta for _, delta in recording.steps]
    expected = parse(recorded)
    if fast or recording.chat is not None:  # a chat's server has parsed it: no raw output is left
        return expected, None
    tokenizer = options.get("tokenizer", recording.vocabulary)
    vocabulary = None if tokenizer is None else vocabulary_of(tokenizer)
    body = [delta for delta in recorded if delta.text or delta.token_ids]
    ending = [TokenDelta("", (), d.finish_reason, d.stop) for d in recorded if d.finish_reason]
    others = {
        "in the smallest pieces": _split(body, vocabulary),
        "in groups of 7": join_deltas(_split(body, vocabulary), 7),
    }
    if len(body) > 1:
        others["whole"] = join_deltas(body, None)
    for how, deltas in others.items():
        if (found := parse(deltas, ending)) != expected:
            return expected, f"{how}, {_difference(expected, found)}"
    return expected, None


def _split(deltas: Iterable[TokenDelta], vocabulary: Vocabulary | None) -> Iterator[TokenDelta]:
    """A token at a time where ids mean something, and else a character. Text never leads its id."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    for delta in deltas:
        text, ids = delta.text, delta.token_ids
        if text is None:
            yield from (TokenDelta(None, (token,)) for token in ids)
        elif vocabulary is None or not ids:
            yield from map(TokenDelta, text)
        else:
            at = 0
            for left, token in enumerate(ids, 1 - len(ids)):
                piece = decoder.decode(vocabulary.piece(token))
                if not left:
                    piece = text[at:]
                elif not text.startswith(piece, at):
                    piece = ""
                at += len(piece)
                yield TokenDelta(piece, (token,))


def join_deltas(deltas: Iterable[TokenDelta], size: int | None) -> Iterator[TokenDelta]:
    for bare, run in groupby(deltas, lambda delta: delta.text is None):
        while group := list(islice(run, size)):
            text = None if bare else "".join(delta.text or "" for delta in group)
            yield TokenDelta(text, [token for delta in group for token in delta.token_ids])


def _difference(expected: Message, found: Message) -> str:
    name = next(n for n in Message.__struct_fields__ if getattr(expected, n) != getattr(found, n))
    old, new = repr(getattr(expected, name)), repr(getattr(found, name))
    start = excerpt_start(old, new)
    return f"{name} has {new[start : start + 90]} and not {old[start : start + 90]}"


def excerpt_start(old: str, new: str) -> int:
    """A little before the place where two texts part."""
    differing = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return max(next(differing, min(len(old), len(new))) - 30, 0)
