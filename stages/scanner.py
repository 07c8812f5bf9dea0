"""The scanner: what is structure and what is text, and in which channel."""

from collections.abc import AsyncIterable, AsyncIterator
from typing import Final

from unspool.events import Frame, Text, TokenDelta
from unspool.stages.lexing.delta_reader import Cursor
from unspool.stages.lexing.memory import Place
from unspool.stages.lexing.modes import Table
from unspool.stages.lexing.vocabulary import Controls
from unspool.stages.limits import DEFAULT_LIMITS, Limits

_LESSON: Final = 8
"""Learning a step costs more than reading it, so a stream earns each lesson by so many steps."""
_FIRST_LESSONS: Final = 16


async def scan(
    frames: AsyncIterable[Frame],
    *,
    table: Table,
    start: str,
    controls: Controls | None = None,
    limits: Limits = DEFAULT_LIMITS,
    constrained: bool = False,
) -> AsyncIterator[Frame]:
    """Turn `TokenDelta`s into `Text` and `Marker`s, and the finishing one into `Finish`."""
    cursor = Cursor(table, start, controls, limits.nesting, constrained)
    scanner = _Scanner(cursor, controls)
    known, unread = scanner.known, 0
    async for frame in frames:
        delta = frame[0] if len(frame) == 1 else None
        if type(delta) is not TokenDelta or delta.finish_reason is not None:
            out = scanner.read(frame, unread)
        elif delta.logprobs is not None or delta.usage is not None:
            out = cursor.extras(delta) + scanner.step(delta.text, delta.token_ids, unread)
        else:
            # Most steps are one familiar token in the middle of some text.
            ids = delta.token_ids
            event = known.get(ids[0]) if len(ids) == 1 else None
            if event is not None and (event.text == delta.text or delta.text is None):
                unread += 1
                yield [event]
                continue
            out = scanner.step(delta.text, ids, unread)
        known, unread = scanner.known, 0
        if out:
            yield out


class _Scanner:
    """Takes each step the cheapest way: as plain text, from memory, or by reading it."""

    def __init__(self, cursor: Cursor, controls: Controls | None) -> None:
        self._cursor, self._controls = cursor, controls
        self._channel, self._breaks, self.known = cursor.prose()
        self._credit = _FIRST_LESSONS * _LESSON
        self._unread = 0  # tokens that the cursor has not counted
        self._place: Place | None = None  # where the stream stands, while the cursor lags behind

    def step(self, text: str | None, ids: tuple[int, ...] | list[int], unread: int) -> Frame:
        """Take a delta's text and ids, after `unread` tokens went by."""
        count, cursor, controls = len(ids), self._cursor, self._controls
        if self._breaks is not None and (text is None or self._breaks.isdisjoint(text)):
            piece = controls.plain_text(ids) if controls and count else text
            if piece and (piece == text or (text is None and self._breaks.isdisjoint(piece))):
                event = Text(piece, self._channel)
                if controls and count == 1:
                    self.known[ids[0]] = event
                self._unread += unread + count
                return [event]
        self._credit += 1
        if count > 1 or self._credit < 0:
            return self.read([TokenDelta(text, ids)], unread)

        unread += self._unread
        if self._place is None:
            cursor.skip(unread)
            self._place, unread = cursor.place(), 0
        place, key = self._place, (text, ids[0] if count else None)
        step = None if place is None else place.steps.get(key)
        if step is None and place is not None:
            self._credit -= _LESSON
            step = cursor.learn(place, key)
        if step is None:
            self._unread = unread
            return self.read([TokenDelta(text, ids)], 0)
        out = step.events[:]
        if step.has_spans:
            cursor.skip(unread)
            cursor.ruler.adopt(out, count)
            unread = 0
        self._place, self._unread = step.place, unread + count
        self._channel, self._breaks, self.known = step.place.prose
        return out

    def read(self, frame: Frame, unread: int) -> Frame:
        cursor = self._cursor
        cursor.skip(self._unread + unread)
        if self._place is not None:
            cursor.go_to(self._place)
        self._place, self._unread = None, 0
        out = cursor.read(frame)
        self._channel, self._breaks, self.known = cursor.prose()
        return out
