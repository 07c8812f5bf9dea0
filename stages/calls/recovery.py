"""What becomes of text that was meant as a call, or looked like one, and cannot be delivered."""

from typing import Final

from unspool.events import CallAborted, Code, ContentDelta, Diagnostic, Frame, Marker
from unspool.events.lexical import JSON_ROLES
from unspool.events.stream import Span
from unspool.stages.calls.outbox import OpenCall
from unspool.stages.calls.reader import BadCall
from unspool.stages.router import SLIPS, Spill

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
