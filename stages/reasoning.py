"""The reasoning splitter: reasoning spans, which may reopen."""

from collections.abc import AsyncIterable, AsyncIterator

from unspool.events import (
    Code,
    Diagnostic,
    Finish,
    Frame,
    Marker,
    ReasoningDelta,
    ReasoningEnd,
    Role,
    Text,
)
from unspool.events.lexical import REASONING, is_inside_calls

_UNCLOSED = "The reasoning was never closed."


async def split_reasoning(frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
    """Turn text in the reasoning channel into `ReasoningDelta`s, and end each span."""
    reasoning = False
    async for frame in frames:
        match frame:
            case [event] if type(event) is Text:
                if event.channel == REASONING:
                    reasoning = True
                    yield [ReasoningDelta(event.text)]
                else:
                    yield frame
                continue
        if is_inside_calls(frame):
            yield frame
            continue
        out: Frame = []
        for event in frame:
            if type(event) is Text:
                if event.channel == REASONING:
                    reasoning = True
                    event = ReasoningDelta(event.text)
            elif type(event) is Marker:
                reasoning = event.next_channel == REASONING
                if event.channel == REASONING and not reasoning:
                    if event.role != Role.REASONING_CLOSE:
                        out.append(Diagnostic(Code.UNCLOSED_REASONING, _UNCLOSED))
                    out.append(ReasoningEnd())
            elif type(event) is Finish and reasoning:
                if event.natural:
                    out.append(Diagnostic(Code.UNCLOSED_REASONING, _UNCLOSED))
                out.append(ReasoningEnd())
            out.append(event)
        yield out
