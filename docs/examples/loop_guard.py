"""A stage that ends a turn in which the model repeats itself, in its text or in a call."""

from collections.abc import AsyncIterable, AsyncIterator

import unspool
from unspool import ArgumentsDelta, ContentDelta, Frame, ReasoningDelta, Stop

WINDOW = 600
"""The characters that are looked at."""
REPEATS = 6
"""How often they must hold the same text."""


async def guard_loops(frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
    recent = ""
    async for frame in frames:
        for event in frame:
            if isinstance(event, ReasoningDelta | ContentDelta | ArgumentsDelta):
                recent += event.text
        if len(recent) >= WINDOW:
            window, recent = recent[-WINDOW:], recent[-WINDOW // 2 :]
            periods = range(1, WINDOW // REPEATS + 1)
            if any(window[period:] == window[:-period] for period in periods):
                frame = [*frame, Stop("length")]
        yield frame


pipeline = unspool.pipeline_for("kimi_k2") | guard_loops

if __name__ == "__main__":
    from itertools import repeat

    with pipeline.parser() as parser:
        frames = map(parser.feed, repeat("Wait, let me check that again. "))
        print(next(frame for frame in frames if isinstance(frame[-1], unspool.Finish))[-1])
