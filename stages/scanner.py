"""The scanner: what is structure and what is text, and in which channel.

Each step takes the cheapest of four ways that is safe for it.

1. Its ids are all ordinary words, and its text has no character that can begin a marker. Most
   steps are such, and they become one `Text` right here.
2. Its ids are all ordinary words, as in JSON or around a line break. Only the lexer reads it.
3. Its ids spell its text exactly, and no look-alike, so every control token in it is real.
4. Anything else, such as text that lags its ids, goes through the aligner first.

`DeltaReader` takes all but the first, and any step with a field of the wrong type.
"""

from collections.abc import AsyncIterable, AsyncIterator

from unspool.events import Frame, Text, TokenDelta
from unspool.stages.lexing.delta_reader import DeltaReader
from unspool.stages.lexing.delta_types import well_typed
from unspool.stages.lexing.modes import Table
from unspool.stages.lexing.passage import KEPT_PIECES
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
    origin: object = None,  # not read here: it tells `record` what the keywords were made from
) -> AsyncIterator[Frame]:
    """Turn `TokenDelta`s into `Text` and `Marker`s, and the finishing one into `Finish`.

    A delta may come by itself, in place of a frame that holds only it.
    """
    reader = DeltaReader(table, start, controls, limits, constrained)
    lexer = reader.lexer
    unread = lexer.passage.unread
    words, initials = (None, _NOTHING) if controls is None else (controls.words, controls.initials)
    channel, find_break, may_cut = "", None, False  # the first step is read in full, types and all
    skipped = 0  # tokens that took the first way, and that the reader has yet to count
    async for step in frames:
        delta = step[0] if type(step) is list and len(step) == 1 else step
        text = None
        if may_cut and type(delta) is TokenDelta and delta.finish_reason is None:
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
            elif find_break is not None and find_break(text) is None and len(unread) < KEPT_PIECES:
                unread.append(text)
                skipped += count
                if delta.logprobs is None and delta.usage is None:
                    yield [Text(text, channel)]
                else:
                    yield [*reader.extras(well_typed(delta)), Text(text, channel)]
                continue
            elif delta.logprobs is None and delta.usage is None and initials.isdisjoint(text):
                out = reader.read_text(text, ids, skipped)
            else:
                text = None
        if text is None:
            out = reader.read([step] if isinstance(step, TokenDelta) else step, skipped)
            may_cut = reader.takes_short_cuts
        skipped, channel, find_break = 0, lexer.mode.channel, lexer.find_break
        if out:
            yield out
