"""Turns the lexer's character offsets into token positions, for a message's spans."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Final

from unspool.events.lexical import CONTENT, REASONING
from unspool.events.stream import Span, Spans

KEPT_STEPS: Final = 64
"""How many steps may gather before the caller should `forget`."""
_END: Final = itemgetter(1)


class SpanTracker:
    """Knows where the latest tokens begin. A token lies where its first character does.

    It is asked about offsets in rising order, and counts back from the latest token. So tokens that
    no marker can reach need only be counted.
    """

    __slots__ = ("_marker_end", "_pieces", "_since", "_starts", "_texts", "count", "pins", "steps")

    def __init__(self, pieces: Mapping[int, str]) -> None:
        """`pieces` has the text of the tokens that are put in `steps`."""
        self._pieces = pieces
        self.count = 0
        """All the tokens so far."""
        self.steps: list[tuple[int, int, Sequence[int]]] = []
        """The latest steps, as start, end and ids. Few hold a marker, so they are placed lazily."""
        self._starts: list[int] = []  # where the tokens before those begin
        self.pins: dict[int, int] = {}
        """Offset -> position, at the edges of control tokens: exact even where text lags."""
        self._since = 0  # where the text after the latest marker began
        self._marker_end = 0  # the same as an offset
        self._texts: dict[str, list[Span]] = {REASONING: [], CONTENT: []}

    @property
    def has_marker(self) -> bool:
        """Whether the output so far has a marker, other than at the place where it begins."""
        return self._marker_end > 0

    def place(self, starts: Sequence[int], held_from: int) -> None:
        """Add tokens whose offsets are known. No marker is to come before `held_from`."""
        self.forget(held_from)
        self._starts += starts
        self.count += len(starts)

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
        self._place_steps(offset)
        del self._starts[: bisect_left(self._starts, offset)]
        if self.pins and next(iter(self.pins)) < offset:
            self.pins = {at: position for at, position in self.pins.items() if at >= offset}

    def spans(self, channel: str, end: int) -> Spans:
        """The spans of an output whose text ends in `channel`, at the position `end`."""
        self._end_text(channel, end)
        return Spans(tuple(self._texts[REASONING]), tuple(self._texts[CONTENT]))

    def _position(self, offset: int) -> int:
        if offset in self.pins:
            return self.pins[offset]
        if self.steps:
            self._place_steps(offset)
        return self.count - len(self._starts) + bisect_left(self._starts, offset)

    def _place_steps(self, offset: int) -> None:
        """Work out where the tokens begin, in the steps that reach as far as `offset`."""
        starts, pieces, steps = self._starts, self._pieces, self.steps
        for at, end, ids in steps[bisect_left(steps, offset, key=_END) :]:
            for token in ids:
                starts.append(at if at < end else end)
                at += len(pieces.get(token, ""))
        steps.clear()

    def _end_text(self, channel: str, end: int) -> None:
        if end > self._since and channel in self._texts:
            self._texts[channel].append((self._since, end))
