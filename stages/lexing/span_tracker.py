"""Turns the lexer's character offsets into token positions, for a message's spans."""

from bisect import bisect_left

from unspool.events.lexical import CONTENT, REASONING
from unspool.events.stream import Span, Spans


class SpanTracker:
    """Knows where the latest tokens begin. A token lies where its first character does."""

    __slots__ = ("_marker_end", "_since", "_texts", "count", "pins", "starts")

    def __init__(self) -> None:
        self.count = 0
        """All the tokens so far."""
        self.starts: list[int] = []
        """The offsets at which the last few of them begin."""
        self.pins: dict[int, int] = {}
        """Offset -> position, at the edges of control tokens: exact even where text lags."""
        self._since = 0  # where the text after the latest marker began
        self._marker_end = 0  # the same as an offset; -1 once text has been skipped
        self._texts: dict[str, list[Span]] = {REASONING: [], CONTENT: []}

    def skip(self, tokens: int) -> None:
        """Count tokens of plain text. No marker reaches back across them."""
        self.count, self._marker_end = self.count + tokens, -1
        self.starts.clear()
        self.pins.clear()

    def measure(self, start: int, end: int, channel: str) -> Span | None:
        """The tokens of a marker, which ends the text that `channel` had before it."""
        if not self.count:
            return None
        first = max(self._position(start), self._since)
        if start != self._marker_end:  # tokens with no text, between two markers, make no span
            self._end_text(channel, first)
        self._since, self._marker_end = max(self._position(end), first), end
        return first, self._since

    def forget(self, offset: int) -> None:
        """Drop what lies before `offset`."""
        del self.starts[: bisect_left(self.starts, offset)]
        if self.pins:
            self.pins = {at: position for at, position in self.pins.items() if at >= offset}

    def spans(self, channel: str, end: int) -> Spans:
        """The spans of an output whose text ends in `channel`, at the position `end`."""
        self._end_text(channel, end)
        return Spans(tuple(self._texts[REASONING]), tuple(self._texts[CONTENT]))

    def _position(self, offset: int) -> int:
        if offset in self.pins:
            return self.pins[offset]
        return self.count - len(self.starts) + bisect_left(self.starts, offset)

    def _end_text(self, channel: str, end: int) -> None:
        if end > self._since and channel in self._texts:
            self._texts[channel].append((self._since, end))
