"""Turns the lexer's character offsets into token positions, for a message's spans."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

from unspool.events.lexical import CONTENT, REASONING
from unspool.events.stream import Span, Spans


class SpanTracker:
    """Knows where the latest tokens begin. A token lies where its first character does."""

    __slots__ = ("_marker_end", "_pieces", "_since", "_starts", "_texts", "count", "pins", "words")

    def __init__(self, pieces: Mapping[int, str]) -> None:
        """`pieces` has the text of the tokens that are put in `words`."""
        self._pieces = pieces
        self.count = 0
        """All the tokens so far."""
        self._starts: list[int] = []
        self.words: list[tuple[int, int, Sequence[int]]] = []
        """The latest steps, as start, end and ids. Few hold a marker, so they are placed lazily."""
        self.pins: dict[int, int] = {}
        """Offset -> position, at the edges of control tokens: exact even where text lags."""
        self._since = 0  # where the text after the latest marker began
        self._marker_end = 0  # the same as an offset; -1 once text has been skipped
        self._texts: dict[str, list[Span]] = {REASONING: [], CONTENT: []}

    @property
    def starts(self) -> list[int]:
        """The offsets at which the last few tokens begin."""
        for at, end, ids in self.words:
            for token in ids:
                self._starts.append(at if at < end else end)
                at += len(self._pieces.get(token, ""))
        self.words.clear()
        return self._starts

    def skip(self, tokens: int) -> None:
        """Count tokens of plain text. No marker reaches back across them."""
        self.count, self._marker_end = self.count + tokens, -1
        self._starts.clear()
        self.words.clear()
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
        starts = self.starts
        del starts[: bisect_left(starts, offset)]
        if self.pins:
            self.pins = {at: position for at, position in self.pins.items() if at >= offset}

    def forget_all(self) -> None:
        self._starts.clear()
        self.words.clear()

    def spans(self, channel: str, end: int) -> Spans:
        """The spans of an output whose text ends in `channel`, at the position `end`."""
        self._end_text(channel, end)
        return Spans(tuple(self._texts[REASONING]), tuple(self._texts[CONTENT]))

    def _position(self, offset: int) -> int:
        if offset in self.pins:
            return self.pins[offset]
        starts = self.starts
        return self.count - len(starts) + bisect_left(starts, offset)

    def _end_text(self, channel: str, end: int) -> None:
        if end > self._since and channel in self._texts:
            self._texts[channel].append((self._since, end))
