"""A call that is being read, and when its events leave, which the caller chooses with `calls=`."""

from typing import Literal, TypeAlias

from unspool.events import ArgumentsDelta, CallEnd, CallStart, Frame, Marker
from unspool.events.lexical import GAP, HEADER, KEY
from unspool.events.stream import Span
from unspool.stages.calls.reader import BadCall, Header, Reader, over_limit
from unspool.stages.limits import HELD_WHITESPACE, Limits


class OpenCall:
    __slots__ = (
        "_limits",
        "ceiling",
        "channel",
        "end",
        "fragments",
        "header",
        "index",
        "raw",
        "reader",
        "size",
        "start",
    )

    def __init__(self, reader: Reader, opening: Marker, limits: Limits) -> None:
        self.reader, self._limits = reader, limits
        self.raw = [opening.text]
        """What the model wrote."""
        self.size = len(opening.text)
        self.fragments: list[str] = []
        """The arguments as JSON."""
        self.header: Header | None = None
        self.index: int | None = None
        """Set once the call is announced."""
        self.start = opening.span and opening.span[0]
        self.end: int | None = None
        self.enter(opening.next_channel)

    @property
    def tentative(self) -> bool:
        """Whether the text may yet turn out to be no call."""
        return self.reader.unannounced and self.header is None

    def enter(self, channel: str) -> None:
        """Set `ceiling`, the size that the call may reach while its text is in `channel`."""
        self.channel, ceiling = channel, self._limits.call_chars
        if channel == GAP:
            room = HELD_WHITESPACE
        elif channel in (HEADER, KEY):
            room = self._limits.header_chars
        else:
            room = ceiling
        self.ceiling = self.size + room if self.size + room < ceiling else ceiling

    def over_ceiling(self) -> BadCall:
        if self.ceiling == self._limits.call_chars:
            return over_limit("call_chars", self.ceiling)
        if self.channel == GAP:
            return over_limit("whitespace", HELD_WHITESPACE)
        return over_limit("header_chars", self._limits.header_chars)


CallMode: TypeAlias = Literal["incremental", "complete", "together"]


class Outbox:
    """Numbers the calls as it announces them, so that indexes have no gaps."""

    def __init__(self, mode: CallMode) -> None:
        self._mode = mode
        self._announced = 0
        self.held: Frame = []
        """The events that wait for the end of the turn."""
        self.spans: list[Span] = []
        """Those of the complete calls."""

    def named(self, call: OpenCall, out: Frame) -> None:
        if self._mode == "incremental":
            self._announce(call, out)

    def write(self, call: OpenCall, fragment: str, out: Frame) -> None:
        call.fragments.append(fragment)
        if call.index is not None:
            out.append(ArgumentsDelta(call.index, fragment))

    def complete(self, call: OpenCall, last_fragment: str, out: Frame) -> None:
        if call.index is not None and not call.fragments:
            # Only a call that was not streamed has all its arguments in one fragment.
            self.write(call, last_fragment[0], out)
            last_fragment = last_fragment[1:]
        self.write(call, last_fragment, out)
        if self._mode == "together":
            out = self.held
        index = self._announce(call, out) if call.index is None else call.index
        assert call.header is not None  # no reader completes a call without its header
        out.append(CallEnd(index, call.header.name, "".join(call.fragments), call.header.id))
        if call.start is not None and call.end is not None:
            self.spans.append((call.start, call.end))

    def _announce(self, call: OpenCall, out: Frame) -> int:
        assert call.header is not None
        call.index = index = self._announced
        self._announced += 1
        out.append(CallStart(index, call.header.name, call.header.id))
        if call.fragments:
            out.append(ArgumentsDelta(index, "".join(call.fragments)))
        return index
