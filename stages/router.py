"""The channel router: content, a format's extra channels, and what belongs nowhere."""

from collections.abc import AsyncIterable, AsyncIterator
from typing import Final

from unspool.events import (
    ChannelDelta,
    Code,
    ContentDelta,
    Diagnostic,
    Finish,
    Frame,
    Marker,
    ReasoningDelta,
    Role,
    Text,
)
from unspool.events.lexical import CALL_CHANNELS, CONTENT, STRAY, is_inside_calls

BLOCK_CHARS: Final = 65_536


class Spill:
    """Gathers text and reports it in blocks of a fixed size.

    That bounds memory, and keeps the diagnostics the same however the stream was cut.
    """

    def __init__(self, code: Code, message: str) -> None:
        self._code, self._message = code, message
        self._parts: list[str] = []
        self._size = 0

    def add(self, text: str, out: Frame) -> None:
        self._parts.append(text)
        self._size += len(text)
        if self._size > BLOCK_CHARS:
            text = "".join(self._parts)
            starts = range(0, len(text), BLOCK_CHARS)
            *blocks, rest = (text[start : start + BLOCK_CHARS] for start in starts)
            self._parts, self._size = [rest], len(rest)
            for block in blocks:
                self._report(block, out)

    def flush(self, out: Frame) -> None:
        if self._parts:
            self._report("".join(self._parts), out)
            self._parts, self._size = [], 0

    def _report(self, text: str, out: Frame) -> None:
        # Whitespace between markers is framing.
        if text.strip():
            out.append(Diagnostic(self._code, self._message, text))


_ENDS_STRAY_TEXT = (Text, Marker, Diagnostic, Finish)
SLIPS = {
    Role.MISPLACED: (Code.MISPLACED_MARKER, "A marker stood where it has no meaning."),
    Role.CUT: (Code.CUT_MARKER, "The output ended inside a marker."),
}


async def route_channels(frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
    """Give all text outside calls its event. Only what belongs to calls stays lexical."""
    stray = Spill(Code.STRAY_TEXT, "Text stood between calls, or after the end of the turn.")
    straying = False
    async for frame in frames:
        match frame:
            case [event]:
                if type(event) is Text:
                    if event.channel in CALL_CHANNELS:
                        yield frame
                        continue
                    if event.channel == CONTENT and not straying:
                        yield [ContentDelta(event.text)]
                        continue
                elif type(event) is ReasoningDelta:
                    yield frame
                    continue
        if is_inside_calls(frame):
            yield frame
            continue
        out: Frame = []
        for event in frame:
            if type(event) is Text and event.channel == STRAY:
                straying = True
                stray.add(event.text, out)
                continue
            if straying and isinstance(event, _ENDS_STRAY_TEXT):
                straying = False
                stray.flush(out)
            if type(event) is Text and event.channel not in CALL_CHANNELS:
                if event.channel == CONTENT:
                    out.append(ContentDelta(event.text))
                else:
                    out.append(ChannelDelta(event.channel, event.text))
            elif type(event) is Marker and not _concerns_calls(event):
                if event.role in SLIPS:
                    out.append(Diagnostic(*SLIPS[event.role], event.text))
            else:
                out.append(event)
        if out:
            yield out


def _concerns_calls(marker: Marker) -> bool:
    inside = marker.channel in CALL_CHANNELS or marker.next_channel in CALL_CHANNELS
    return inside or marker.role in (Role.SECTION_OPEN, Role.SECTION_CLOSE)
