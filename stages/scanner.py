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
    plain, inert = (None, {}) if controls is None else (controls.plain, controls.inert)
    place: Place | None = None  # where the stream stands, while the cursor lags behind
    breaks, channel, unread = None, "", 0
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
                # Most steps are one ordinary token in the middle of some text.
                if breaks is not None:
                    if token in inert and (text == inert[token] or text is None):
                        unread += 1
                        yield [Text(text or inert[token], channel)]
                        continue
                    ordinary = plain is None or not ids or token in plain
                    if ordinary and text and breaks.isdisjoint(text):
                        unread += len(ids)
                        yield [Text(text, channel)]
                        continue
                # Most others are a token that some stream has had in the same place before.
                if token is not None or not ids:
                    if place is None:
                        cursor.skip(unread)
                        place, unread = cursor.place(), 0
                    key = text, token
                    if place and (step := place.steps.get(key) or cursor.learn(place, key)):
                        place, out = step.place, step.events[:]
                        breaks, channel = place.breaks, place.channel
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
        out = cursor.read(frame)
        place, breaks, channel, unread = None, cursor.breaks, cursor.lexer.mode.channel, 0
        if out:
            yield out
