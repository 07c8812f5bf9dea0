"""The value streamer: the strings in a call's arguments, decoded as they are written."""

from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator

from unspool.events import ArgumentsDelta, CallAborted, CallEnd, Frame, ValueDelta
from unspool.stages.calls.string_reader import StringReader


async def stream_values(frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
    """After each `ArgumentsDelta`, add a `ValueDelta` for each string value that it extends.

    Every event is forwarded. The pieces with one index and one path, joined, are that value.
    """
    readers: dict[int, StringReader] = defaultdict(StringReader)
    async for frame in frames:
        out: Frame = []
        for event in frame:
            out.append(event)
            if type(event) is ArgumentsDelta:
                for path, text in readers[event.index].feed(event.text):
                    out.append(ValueDelta(event.index, path, text))
            elif (type(event) is CallEnd or type(event) is CallAborted) and event.index is not None:
                readers.pop(event.index, None)
        yield out
