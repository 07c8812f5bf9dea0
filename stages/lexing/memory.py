"""What the scanner has worked out before: an automaton that grows as tokens are met.

Structure recurs, so most tokens that need a closer look were read in the same place before.
"""

from typing import Any, Final, TypeAlias

import msgspec

from unspool.events import Frame, Text

_CAPACITY: Final = 32_768
"""Places, steps and their events, counted together."""
Token: TypeAlias = tuple[str | None, int | None]
"""A delta's text, and its one id if it has any."""
Prose: TypeAlias = tuple[str, frozenset[str] | None, dict[int, Text]]
"""Text that needs no reading: its channel; the characters that it must not have, or None where all
text needs reading; and the event of each token that has been found to be such text."""


class Place(msgspec.Struct, eq=False):
    """All that decides how the next token is read, whichever stream it is in."""

    state: tuple[Any, ...]
    prose: Prose
    steps: "dict[Token, Step | None]"
    """None marks a token that leads to no place, and so has to be read each time."""


class Step(msgspec.Struct, frozen=True):
    """What one token does in one place."""

    events: Frame
    place: Place
    has_spans: bool
    """If so, they count from the token, and the stream's ruler must move them."""


class Memory:
    """The places of one table and vocabulary, shared by their streams. Full, it starts afresh."""

    def __init__(self) -> None:
        self._places: dict[tuple[Any, ...], Place] = {}
        self._size = 0
        self._prose: dict[tuple[str, frozenset[str] | None], Prose] = {}

    def prose(self, channel: str, breaks: frozenset[str] | None) -> Prose:
        key = channel, breaks
        return self._prose.get(key) or self._prose.setdefault(key, (channel, breaks, {}))

    def place(self, state: tuple[Any, ...], channel: str, breaks: frozenset[str] | None) -> Place:
        place = self._places.get(state)
        if place is None:
            self._grow(1)
            place = self._places[state] = Place(state, self.prose(channel, breaks), {})
        return place

    def keep(self, place: Place, token: Token, step: Step | None) -> None:
        self._grow(1 if step is None else 1 + len(step.events))
        place.steps[token] = step

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > _CAPACITY:
            places, self._places, self._size = self._places, {}, size
            # Or an open stream, which stands in one old place, would keep them all alive.
            for place in list(places.values()):
                place.steps.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        # It holds scraps of model output, which must not travel.
        return Memory, ()
