"""The scanner: what is structure and what is text, and in which channel."""

from collections.abc import AsyncIterable, AsyncIterator

from unspool.events import Frame, Text, TokenDelta
from unspool.stages.lexing.cursor import Cursor
from unspool.stages.lexing.memory import Place
from unspool.stages.lexing.modes import Table
from unspool.stages.lexing.vocabulary import Controls
from unspool.stages.limits import DEFAULT_LIMITS, Limits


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
    plain = None if controls is None else controls.plain
    place: Place | None = None  # where the stream stands, while the cursor lags behind
    channel, breaks, known = cursor.prose()
    unread = 0
    async for frame in frames:
        match frame:
            case [delta] if (
                type(delta) is TokenDelta
                and delta.finish_reason is None
                and delta.logprobs is None
                and delta.usage is None
            ):
                text, ids = delta.text, delta.token_ids
                token = ids[0] if len(ids) == 1 else None
                # Most steps are a familiar token in the middle of some text.
                event = known.get(token)
                if event is not None and (event.text == text or text is None):
                    unread += 1
                    yield [event]
                    continue
                if breaks is not None:
                    piece = text if plain is None or not ids else plain.get(token)
                    if piece and (piece == text or text is None) and breaks.isdisjoint(piece):
                        event = Text(piece, channel)
                        if plain and ids:
                            known[token] = event
                        unread += len(ids)
                        yield [event]
                        continue
                # Most others are a token that some stream has had in the same place before.
                if token is not None or not ids:
                    if place is None:
                        cursor.skip(unread)
                        place, unread = cursor.place(), 0
                    key = text, token
                    if place and (step := place.steps.get(key) or cursor.learn(place, key)):
                        place, out = step.place, step.events[:]
                        channel, breaks, known = place.prose
                        if step.has_spans:
                            cursor.skip(unread)
                            cursor.ruler.adopt(out, len(ids))
                            unread = 0
                        unread += len(ids)
                        if out:
                            yield out
                        continue
        cursor.skip(unread)
        if place is not None:
            cursor.go_to(place)
        place, unread, out = None, 0, cursor.read(frame)
        channel, breaks, known = cursor.prose()
        if out:
            yield out
