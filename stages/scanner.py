"""The scanner: what is structure and what is text, and in which channel.

Each step takes the cheapest of four ways that is safe for it.

1. Its ids are all ordinary words, and nothing in its text can begin a marker, or break or end
   a call's JSON. Most steps are such, and they become one `Text` right here.
2. Its ids are all ordinary words, but it may hold a marker or follow held text. The lexer reads it.
3. Its ids spell its text exactly, and no look-alike, so every control token in it is real.
4. Anything else, such as text that lags its ids, goes through the aligner first.

The first two are written out in the loop below, since a call would cost as much as the rest of
such a step. `DeltaReader` takes the others, and any step with a field of the wrong type.
"""

from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

from unspool.events import Frame, Text, TokenDelta
from unspool.stages.lexing.delta_reader import DeltaReader
from unspool.stages.lexing.delta_types import well_typed
from unspool.stages.lexing.feeders import TextFeeder, TokenFeeder
from unspool.stages.lexing.modes import Table
from unspool.stages.lexing.passage import KEPT_PIECES
from unspool.stages.lexing.span_tracker import SpanTracker
from unspool.stages.lexing.vocabulary import Controls
from unspool.stages.limits import DEFAULT_LIMITS, Limits

_NOTHING = frozenset[str]()


async def scan(
    frames: AsyncIterable[Frame | TokenDelta],
    *,
    table: Table,
    start: str,
    controls: Controls | None = None,
    limits: Limits = DEFAULT_LIMITS,
    constrained: bool = False,
) -> AsyncIterator[Frame]:
    """Turn `TokenDelta`s into `Text` and `Marker`s, and the finishing one into `Finish`.

    A delta may come by itself, in place of a frame that holds only it.
    """
    if controls is None:
        feeder = TextFeeder(table, start, limits, constrained, SpanTracker({}))
    else:
        feeder = TokenFeeder(table, start, limits, constrained, controls)
    reader, lexer = DeltaReader(feeder), feeder.lexer
    words, initials = (None, _NOTHING) if controls is None else (controls.words, controls.initials)
    unread, channel, find_break = lexer.passage.unread, "", None
    is_level = False  # so the first step is read in full, and its types are checked
    skipped = 0  # tokens that took the first way, and that the feeder has yet to count
    async for step in frames:
        delta = step if type(step) is TokenDelta else _lone_delta(step)
        text = None  # stays so unless the step is ordinary words
        if is_level and delta is not None and delta.finish_reason is None:
            ids = delta.token_ids
            try:
                count = len(ids)
                if words is None or words.issuperset(ids):
                    text = delta.text
                    if text is None and controls is not None:
                        text = controls.text_of(ids)
            except TypeError:  # the reader converts such ids, or refuses them
                pass
            if type(text) is not str or not text:
                text = None
            elif find_break is not None and find_break(text) is None:
                unread.append(text)
                if len(unread) >= KEPT_PIECES:
                    lexer.passage.condense()
                skipped += count
                if delta.logprobs is None and delta.usage is None:
                    yield [Text(text, channel)]
                else:
                    yield [*reader.extras(well_typed(delta)), Text(text, channel)]
                continue
            elif not (delta.logprobs is None and delta.usage is None and initials.isdisjoint(text)):
                text = None
        if skipped:
            feeder.skip(skipped)
            skipped = 0
        if text is not None:
            out = feeder.feed_plain(text, ids)
        else:
            out = reader.read([step] if isinstance(step, TokenDelta) else step)
            is_level = reader.finish is None and feeder.is_level
        channel, find_break = lexer.mode.channel, lexer.find_break
        if out:
            yield out


def _lone_delta(frame: Any) -> TokenDelta | None:
    return frame[0] if len(frame) == 1 and type(frame[0]) is TokenDelta else None
