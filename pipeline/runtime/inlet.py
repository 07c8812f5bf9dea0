"""The start of a stream: turns a source into frames, the last of which finishes the turn."""

import weakref
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from typing import Any, Final, NamedTuple, TypeAlias

import anyio
import anyio.lowlevel

from unspool.events import Event, Finish, Frame, Stop, TokenDelta, UsageError
from unspool.runtime.closing import close_all
from unspool.runtime.interrupting import AsyncioWait, TrioWait, under_trio

Delta: TypeAlias = TokenDelta | str | Frame
Source: TypeAlias = AsyncIterable[Delta] | Iterable[Delta]
OnStop: TypeAlias = Callable[[Stop, int | None], None]
"""Hears that a stage ended the turn, and how many calls were complete by then, if it saw calls."""

_CHECKPOINT_EVERY: Final = 512
"""A source that never waits would starve the event loop. But to give the loop a turn costs as much
as several tokens, so it gets one only after this many deltas."""
_CANCELLED: Final = Stop("cancelled")
_NO_CANCELLATION: Final = (GeneratorExit, KeyboardInterrupt, SystemExit)


class _Interruption(NamedTuple):
    source: list[object]
    closed: anyio.Event


class Inlet:
    """Reads the source until it ends, fails, or a stage or another task stops the turn."""

    def __init__(self, source: Source, on_stop: OnStop | None) -> None:
        self._on_stop = on_stop
        self._deltas = iterator_of(source)
        self.links: list[object] = [source, self._deltas]
        """All that the stream must close, from the source on."""
        self.failure: list[Exception] = []
        """What the source raised, if it did."""
        self._stops: list[Stop] = []
        self._generator: Callable[[], Any] = lambda: None  # weak: a cycle would put off finalizers
        self._wait: AsyncioWait | TrioWait = AsyncioWait()
        self._interruption: _Interruption | None = None

    def frames(self, checkpoints: bool, bare: bool, raw: bool) -> AsyncIterator[Any]:
        """With `bare`, a `TokenDelta` goes on as it is: the scanner needs no list around it.

        `raw` says that the stages parse. If they do not, and no delta comes, the source is another
        pipeline's events, and those end in a `Finish`.
        """
        generator = self._frames(checkpoints, bare, raw)
        self._generator = weakref.ref(generator)
        return generator

    async def _frames(self, checkpoints: bool, bare: bool, raw: bool) -> AsyncIterator[Any]:
        finished, countdown, stops = False, _CHECKPOINT_EVERY, self._stops
        deltas = _from_iterable(()) if stops else self._deltas
        if checkpoints and under_trio():
            deltas = self._wait = TrioWait(deltas)
        try:
            async for delta in deltas:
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
            if not await self._come_out():
                self.failure.append(error)
        except BaseException as error:
            if not await self._come_out() or isinstance(error, _NO_CANCELLATION):
                raise
        await self._come_out()  # the source may have answered an interruption by ending
        if not finished:
            stop = stops[0] if stops else Stop("error" if self.failure else "stop")
            # With a stop string, even an empty one, no parser takes the end for the model's own.
            unparsed = TokenDelta("", (), stop.reason, stop.stop or "")
            yield [unparsed if raw else Finish(stop.reason, stop.stop)]

    async def cancel(self, seconds: float) -> None:
        """End the turn from another task than the reader's, and close the source."""
        generator = self._generator()
        if self._stops or generator is None:
            return
        source = self._stop(_CANCELLED, None)
        if not generator.ag_running:
            await close_all(source, seconds)
            return
        # The reader is inside the source. It must come out, and then closes the source itself.
        self._interruption = _Interruption(source, closed := anyio.Event())
        self._wait.interrupt(generator)
        with anyio.move_on_after(seconds):
            await closed.wait()

    async def halt(self, sees_calls: bool, stage: object, stop: Stop, calls: int) -> None:
        """Close a stage that has yielded `stop`. The first such stage also closes the source."""
        await close_all([*self._stop(stop, calls if sees_calls else None), stage])

    def _stop(self, stop: Stop, calls: int | None) -> list[object]:
        """Make the frames end. The first caller gets the links of the source, to close them."""
        self._stops.append(stop)
        if len(self._stops) > 1:
            return []
        source = self.links[:2]  # the source and its iterator come first
        del self.links[:2]
        if self._on_stop is not None:
            self._on_stop(stop, calls)
        return source

    async def _come_out(self) -> bool:
        """Close the source, if `cancel` has interrupted it. True if only that ended the wait."""
        interruption, self._interruption = self._interruption, None
        if interruption is None:
            return False
        is_only_ours = self._wait.withdraw()
        try:
            await close_all(interruption.source)
        finally:
            interruption.closed.set()
        return is_only_ours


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
