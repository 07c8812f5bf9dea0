"""Turns the lexer's character offsets into token positions."""

from bisect import bisect_left
from typing import Final, TypeAlias

from unspool.events.lexical import CONTENT, REASONING, Marker
from unspool.events.stream import Frame, Span, Spans

TRIAL_START: Final = 1 << 29
"""The position of a token that is tried apart from any stream: far enough on for all before it."""
_SAVED_STARTS: Final = 96

Edges: TypeAlias = tuple[tuple[int, ...], tuple[tuple[int, int], ...]]
"""A ruler's starts and pins, counted from the lexer's offset and the next token."""


class Ruler:
    """Knows where the latest tokens begin. A token lies where its first character does."""

    __slots__ = ("_since", "_texts", "count", "pins", "starts")

    def __init__(self) -> None:
        self.count = 0
        """All the tokens so far."""
        self.starts: list[int] = []
        """The offsets at which the last few of them begin."""
        self.pins: dict[int, int] = {}
        """Offset -> position, at the edges of control tokens: exact even where text lags."""
        self._since = 0
        self._texts: dict[str, list[Span]] = {REASONING: [], CONTENT: []}

    def measure(self, start: int, end: int, channel: str) -> Span | None:
        """The tokens of a marker, which ends the text that `channel` had before it."""
        if not self.count:
            return None
        return self._mark(self._position(start), self._position(end), channel)

    def adopt(self, events: Frame, tokens: int) -> None:
        """Move the spans in `events` from a trial to the next `tokens` of this stream."""
        shift = self.count - TRIAL_START
        for i, event in enumerate(events):
            if type(event) is Marker and (span := event.span):
                channel = event.channel
                counted = self.count or tokens
                span = self._mark(span[0] + shift, span[1] + shift, channel) if counted else None
                events[i] = Marker(event.text, event.role, channel, event.next_channel, span)

    def reaches(self, offset: int) -> bool:
        """Whether a token's edge may lie at `offset` or later, so that text must be counted."""
        return bool(self.pins or (self.starts and self.starts[-1] >= offset))

    def save(self, offset: int) -> Edges | None:
        """What is known from `offset` on, unless that is a lot."""
        self.forget(offset)
        if len(self.starts) > _SAVED_STARTS:
            return None
        starts = tuple([at - offset for at in self.starts])
        pins = tuple([(at - offset, position - self.count) for at, position in self.pins.items()])
        # That the next token begins right here goes without saying.
        return starts, () if pins == ((0, 0),) and not starts else pins

    def restore(self, edges: Edges, offset: int) -> None:
        starts, pins = edges
        self.starts = [offset + at for at in starts]
        self.pins = {offset + at: self.count + position for at, position in pins}

    def forget(self, offset: int) -> None:
        """Drop what lies before `offset`."""
        del self.starts[: bisect_left(self.starts, offset)]
        if self.pins:
            self.pins = {at: position for at, position in self.pins.items() if at >= offset}

    def spans(self, channel: str, end: int) -> Spans:
        """The spans of an output whose text ends in `channel`, at the position `end`."""
        self._end_text(channel, end)
        return Spans(tuple(self._texts[REASONING]), tuple(self._texts[CONTENT]))

    def _mark(self, first: int, end: int, channel: str) -> Span:
        first = max(first, self._since)
        self._end_text(channel, first)
        self._since = max(end, first)
        return first, self._since

    def _position(self, offset: int) -> int:
        if offset in self.pins:
            return self.pins[offset]
        return self.count - len(self.starts) + bisect_left(self.starts, offset)

    def _end_text(self, channel: str, end: int) -> None:
        if end > self._since and channel in self._texts:
            self._texts[channel].append((self._since, end))
