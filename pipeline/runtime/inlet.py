"""The start of a stream: turns a source into frames, the last of which finishes the turn."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from typing import Any, Final, TypeAlias

import anyio.lowlevel

from unspool.events import Event, Finish, Frame, Stop, TokenDelta, UsageError
from unspool.runtime.closing import close_all

Delta: TypeAlias = TokenDelta | str | Frame
Source: TypeAlias = AsyncIterable[Delta] | Iterable[Delta]
OnStop: TypeAlias = Callable[[Stop, int | None], None]
"""Hears that a stage ended the turn, and how many calls were complete by then, if it saw calls."""

_CHECKPOINT_EVERY: Final = 512
"""A source that never waits would starve the event loop. But to give the loop a turn costs as much
as several tokens, so it gets one only after this many deltas."""


class Inlet:
    """Reads the source until it ends, fails, or a stage stops the turn."""

    def __init__(self, source: Source, on_stop: OnStop | None) -> None:
        self._on_stop = on_stop
        self._deltas = iterator_of(source)
        self.links: list[object] = [source, self._deltas]
        """All that the stream must close, from the source on."""
        self.failure: list[Exception] = []
        """What the source raised, if it did."""
        self._stops: list[Stop] = []

    async def frames(self, checkpoints: bool, bare: bool, raw: bool) -> AsyncIterator[Any]:
        """With `bare`, a `TokenDelta` goes on as it is: the scanner needs no list around it.

        `raw` says that the stages parse. If they do not, and no delta comes, the source is another
        pipeline's events, and those end in a `Finish`.
        """
        finished, countdown, stops = False, _CHECKPOINT_EVERY, self._stops
        try:
            async for delta in self._deltas:
                if type(delta) is TokenDelta:
                    raw = True
                    if delta.finish_reason is not None:
                        finished = True
                    yield delta if bare else [delta]
                elif isinstance(delta, str):
                    raw = True
                    yield [TokenDelta(delta)]
                else:
                    frame = _as_frame(delta)
                    finished = finished or any(map(finishes, frame))
                    raw = raw or TokenDelta in map(type, frame)
                    yield frame
                    countdown += 1  # frames come from a pipeline, which has its own checkpoints
                if stops:
                    break
                countdown -= 1
                if not countdown and checkpoints:
                    countdown = _CHECKPOINT_EVERY
                    await anyio.lowlevel.checkpoint()
        except Exception as error:
            # The stages first give up what they hold; the outlet then raises.
            self.failure.append(error)
        if not finished:
            stop = stops[0] if stops else Stop("error" if self.failure else "stop")
            # With a stop string, even an empty one, no parser takes the end for the model's own.
            unparsed = TokenDelta("", (), stop.reason, stop.stop or "")
            yield [unparsed if raw else Finish(stop.reason, stop.stop)]

    async def halt(self, sees_calls: bool, stage: object, stop: Stop, calls: int) -> None:
        """Close a stage that has yielded `stop`. The first such stage also closes the source."""
        closing = [stage]
        if not self._stops:
            closing = [*self.links[:2], stage]  # the source and its iterator come first in `links`
            del self.links[:2]
            if self._on_stop is not None:
                self._on_stop(stop, calls if sees_calls else None)
        self._stops.append(stop)
        await close_all(closing)


def iterator_of(source: Source) -> AsyncIterator[Delta]:
    if isinstance(source, AsyncIterable):
        return aiter(source)
    if isinstance(source, str | bytes) or not isinstance(source, Iterable):
        kind = type(source).__name__
        raise UsageError(f"a pipeline takes an iterable of deltas, not {kind}; parse takes text")
    return _from_iterable(source)


async def _from_iterable(deltas: Iterable[Delta]) -> AsyncIterator[Delta]:
    for delta in deltas:
        yield delta


def _as_frame(item: object) -> Frame:
    if isinstance(item, list | tuple) and all(isinstance(event, Event) for event in item):
        return list(item)
    raise UsageError(f"a delta must be a TokenDelta or a str, not {type(item).__name__}")


def finishes(event: Event) -> bool:
    return type(event) is Finish or (type(event) is TokenDelta and event.finish_reason is not None)
