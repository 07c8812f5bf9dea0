"""Takes the rest of a call that has failed, up to the marker that ends it."""

from unspool.events import ContentDelta, Diagnostic, Frame, Marker, Role
from unspool.stages.calls.reader import BadCall
from unspool.stages.router import SLIPS
from unspool.stages.spill import Spill

_PARTS_OF_JSON = frozenset({Role.PUNCTUATION, Role.CONTROL_CHARACTER, Role.JSON_END})


class Reported:
    """It goes into a diagnostic."""

    def __init__(self, fault: BadCall) -> None:
        self._spill = Spill(fault.code, fault.message)

    def text(self, text: str, out: Frame) -> None:
        self._spill.add(text, out)

    def marker(self, marker: Marker, out: Frame) -> None:
        self._spill.add(marker.text, out)

    def end(self, out: Frame) -> None:
        self._spill.flush(out)


class HandedBack:
    """It was no call, so it is content."""

    def __init__(self, start: int | None) -> None:
        self.start = start

    def text(self, text: str, out: Frame) -> None:
        if text:
            out.append(ContentDelta(text))

    def marker(self, marker: Marker, out: Frame) -> None:
        if marker.role in _PARTS_OF_JSON:
            self.text(marker.text, out)
        elif marker.role in SLIPS:
            out.append(Diagnostic(*SLIPS[marker.role], marker.text))

    def end(self, out: Frame) -> None:
        """Nothing is held."""
