"""A call that is being read, and when its events leave, which the caller chooses with `calls=`.

Text that was meant as a call, or looked like one, and cannot be delivered goes to `Recovery`.
"""

from typing import Final, Literal, TypeAlias

from unspool.events import (
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    Code,
    ContentDelta,
    Diagnostic,
    Frame,
    Marker,
)
from unspool.events.lexical import GAP, HEADER, JSON_ROLES, KEY
from unspool.events.stream import Span
from unspool.stages.calls.reader import BadCall, Header, Reader, over_limit
from unspool.stages.limits import HELD_WHITESPACE, Limits
from unspool.stages.router import SLIPS, Spill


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


_SIGNS_OF_A_CALL: Final = (Code.STRAY_TEXT, Code.MISPLACED_MARKER, Code.MISSING_MARKER)


class Recovery:
    """Takes a failed call's text, up to the marker that ends the call.

    The text goes into a diagnostic; or back into the content, if the call was only tentative.
    """

    def __init__(self, aborted_spans: list[Span]) -> None:
        self._aborted_spans, self._is_aborted = aborted_spans, False
        self._failed: OpenCall | None = None
        self._spill: Spill | None = None  # None while the text is content
        self.content_spans: list[Span] = []

    @property
    def active(self) -> bool:
        return self._failed is not None

    def begin(self, call: OpenCall, fault: BadCall, out: Frame, at: Marker | None = None) -> None:
        """Abort `call` at once. `at` is the marker at fault, the last piece of its raw text."""
        self._failed = call
        self._spill = None if call.tentative else Spill(fault.code, fault.message)
        self._is_aborted = not call.tentative
        if self._is_aborted:
            name = None if call.header is None else call.header.name
            out.append(CallAborted(call.index, name, fault.code, "".join(call.raw)))
        self.text("".join(call.raw if at is None else call.raw[:-1]), out)
        if at is not None:
            self.marker(at, out)

    def text(self, text: str, out: Frame) -> None:
        if self._spill is not None:
            self._spill.add(text, out)
        elif text:
            out.append(ContentDelta(text))

    def marker(self, marker: Marker, out: Frame) -> None:
        if self._spill is not None or marker.role in JSON_ROLES:
            self.text(marker.text, out)
        elif marker.role in SLIPS:
            out.append(Diagnostic(*SLIPS[marker.role], marker.text))

    def end(self, position: int | None, out: Frame) -> None:
        """The failed call, if there is one, ends before the token at `position`."""
        call, self._failed = self._failed, None
        if call is None:
            return
        if self._is_aborted:
            self._aborted_spans.append((call.start or 0, call.end or position or 0))
        if self._spill is not None:
            self._spill.flush(out)
        elif call.start is not None and position is not None:
            self.content_spans.append((call.start, position))


class SectionWatch:
    """A section with something in it, and no call, is a call that failed."""

    def __init__(self, aborted_spans: list[Span]) -> None:
        self._aborted_spans, self._start = aborted_spans, 0
        self._awaits_a_call = False
        self._first_oddity: str | None = None

    def section_opened(self, span: Span | None) -> None:
        self._start = span[0] if span else 0
        self._awaits_a_call, self._first_oddity = True, None

    def call_opened(self) -> None:
        self._awaits_a_call = False

    def notice(self, diagnostic: Diagnostic) -> None:
        if self._first_oddity is None and diagnostic.code in _SIGNS_OF_A_CALL:
            self._first_oddity = diagnostic.raw

    def section_ended(self, position: int | None, out: Frame) -> None:
        if self._awaits_a_call and self._first_oddity is None:
            out.append(Diagnostic(Code.EMPTY_SECTION, "A section of calls held none."))
        elif self._awaits_a_call and self._first_oddity is not None:
            out.append(CallAborted(None, None, Code.MALFORMED_CALL, self._first_oddity.strip()))
            self._aborted_spans.append((self._start, position or self._start))
        self._awaits_a_call = False
