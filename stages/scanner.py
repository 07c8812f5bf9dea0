"""The scanner: what is structure and what is text, and in which channel.

Each step takes the cheapest of three ways that is safe for it.

1. Its text has no character that can begin a marker, and its ids are all ordinary words. Most
   steps are such, and they become one `Text` right here.
2. Its ids spell its text exactly, so every marker in it is real. It goes straight to the lexer.
3. Anything else, such as text that lags its ids, goes through the aligner first.

`DeltaReader` takes the second and the third, and any step with a field of the wrong type.
"""

from collections.abc import AsyncIterable, AsyncIterator

from unspool.events import Frame, Text, TokenDelta
from unspool.stages.lexing.delta_reader import DeltaReader
from unspool.stages.lexing.delta_types import well_typed
from unspool.stages.lexing.modes import Table
from unspool.stages.lexing.vocabulary import Controls
from unspool.stages.limits import DEFAULT_LIMITS, Limits


async def scan(
    frames: AsyncIterable[Frame],
    *,
    table: Table,
    start: str,
    controls: Controls | None = None,
    limits: Limits = DEFAULT_LIMITS,
    constrained: bool = False,
    origin: object = None,  # not read here: it tells `record` what the keywords were made from
) -> AsyncIterator[Frame]:
    """Turn `TokenDelta`s into `Text` and `Marker`s, and the finishing one into `Finish`."""
    reader = DeltaReader(table, start, controls, limits.nesting, constrained)
    channel, breaks = "", None  # the first step is read in full, which checks all its types
    skipped = 0  # tokens that took the first way, and that the reader has yet to count
    async for frame in frames:
        delta = frame[0] if len(frame) == 1 else None
        if breaks is not None and type(delta) is TokenDelta and delta.finish_reason is None:
            text, ids = delta.text, delta.token_ids
            try:
                count = len(ids)
                if controls is not None and not controls.words.issuperset(ids):
                    text = None
                elif text is None and controls is not None:
                    text = controls.text_of(ids)
            except TypeError:  # the reader converts such ids, or refuses them
                text = None
            if type(text) is str and text and breaks.isdisjoint(text):
                skipped += count
                if delta.logprobs is None and delta.usage is None:
                    yield [Text(text, channel)]
                else:
                    yield [*reader.extras(well_typed(delta)), Text(text, channel)]
                continue
        out = reader.read(frame, skipped)
        skipped = 0
        channel, breaks = reader.plain_text()
        if out:
            yield out
