"""Runs a pipeline, and notes which piece of the raw text led to each diagnostic."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from itertools import groupby
from typing import Final, NamedTuple

from unspool.events import (
    CallAborted,
    Diagnostic,
    Event,
    Finish,
    Frame,
    Marker,
    Message,
    Role,
    SourceError,
    Text,
)
from unspool.events.lexical import JSON_ROLES
from unspool.runtime.compose import Pipeline, parse_deltas
from unspool.runtime.inlet import Delta
from unspool.stages import scan

_LOOK_BACK: Final = 64
_AS_TEXT: Final = JSON_ROLES | {Role.ESCAPE, Role.QUOTED}
"""Markers to the scanner, but to a reader they are characters of the arguments."""


class Piece(NamedTuple):
    """A marker, or with no `role` the text between two. `start` is its offset in the raw text."""

    start: int
    text: str
    channel: str
    role: str = ""


class Note(NamedTuple):
    """A remark on the raw text from `start` to `end`, or on the place between two characters."""

    start: int
    end: int
    text: str
    style: str


class Trace:
    """One stream, parsed. If its source failed, it has `failure` in place of a `message`."""

    def __init__(self, pipeline: Pipeline, deltas: Iterable[Delta]) -> None:
        self._scanned: list[Piece] = []
        self._faults: list[tuple[Diagnostic | CallAborted, int, int]] = []
        self._start = self._end = 0  # of the scanner's event that the later stages are reading
        self.message: Message | None = None
        self.failure: SourceError | None = None
        watched = pipeline.insert(self._step, after=scan) | self._watch
        try:
            self.message = parse_deltas(watched, deltas)
        except SourceError as error:
            self.failure = error
        self.text = "".join(piece.text for piece in self._scanned)
        self.pieces = _joined(self._scanned)
        self.notes = self._notes()

    async def _step(self, frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
        """One event at a time, so that what comes out of the last stage has one cause."""
        async for frame in frames:
            for event in frame:
                self._advance(event)
                yield [event]

    def _advance(self, event: Event) -> None:
        if isinstance(event, Text | Marker):
            role = event.role if isinstance(event, Marker) and event.role not in _AS_TEXT else ""
            self._scanned.append(Piece(self._end, event.text, event.channel, role))
            self._start, self._end = self._end, self._end + len(event.text)
        elif isinstance(event, Finish | Diagnostic):
            self._start = self._end

    async def _watch(self, frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
        async for frame in frames:
            faults = (event for event in frame if isinstance(event, Diagnostic | CallAborted))
            self._faults += ((fault, self._start, self._end) for fault in faults)
            yield frame

    def _notes(self) -> list[Note]:
        notes: list[Note] = []
        unexplained: dict[str, int] = {}  # by its code, the note of a call that was aborted
        for fault, start, end in self._faults:
            if isinstance(fault, CallAborted):
                unexplained[fault.code] = len(notes)
                call = f"call to {fault.name:.80}" if fault.name else "call"
                notes.append(Note(start, end, f"{call} aborted, {fault.code}", "red"))
            elif (at := unexplained.pop(fault.code, None)) is not None:
                # The diagnostic waits for the call's end, but belongs where the call went wrong.
                notes[at] = notes[at]._replace(text=f"{notes[at].text}: {fault.message}")
            else:
                place = _place_of(fault.raw, self.text, start, end)
                notes.append(Note(*place, f"{fault.code}: {fault.message}", "yellow"))
        return notes


def _place_of(raw: str, text: str, start: int, end: int) -> tuple[int, int]:
    """Where the text that a diagnostic quotes stands, at or before the event that caused it."""
    words = raw.strip()
    if raw and text.startswith(raw, start):
        return start, start + len(raw)
    if raw and text.endswith(raw, 0, end):
        return end - len(raw), end
    found = text.rfind(words, max(start - len(raw) - _LOOK_BACK, 0), start)
    return (found, found + len(words)) if words and found >= 0 else (start, end)


def _joined(scanned: list[Piece]) -> list[Piece]:
    """Without the cuts that deltas left in the text."""
    pieces: list[Piece] = []
    telling = (piece for piece in scanned if piece.text or piece.role not in ("", Role.FRAMING))
    for (_, role), group in groupby(telling, lambda piece: (piece.channel, piece.role)):
        run = list(group)
        pieces += run if role else [run[0]._replace(text="".join(piece.text for piece in run))]
    return pieces
