"""The start of a stream: turns a source into frames, the last of which finishes the turn."""

import asyncio
import weakref
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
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


class Inlet(ABC):
    """Gives frames until the deltas end, their source fails, or the turn is stopped."""

    def __init__(self, source: list[object], on_stop: OnStop | None) -> None:
        self._source_links, self._on_stop = len(source), on_stop
        self.links = source
        """All that the stream must close, from the source on."""
        self.failure: list[Exception] = []
        """What the source raised, if it did."""
        self.is_raw = False
        """Whether deltas have come, or the stages parse. If not, the frames are another pipeline's
        events, and those end in a `Finish`."""
        self._stops: list[Stop] = []
        self._is_finished = False

    @abstractmethod
    def frames(self, bare: bool) -> AsyncIterator[Any]:
        """With `bare`, a `TokenDelta` may go on as it is: the scanner needs no list around it."""

    async def halt(self, sees_calls: bool, stage: object, stop: Stop, calls: int) -> None:
        """Close a stage that has yielded `stop`. The first such stage also closes the source."""
        await close_all([*self._stop(stop, calls if sees_calls else None), stage])

    def _stop(self, stop: Stop, calls: int | None) -> list[object]:
        """Make the frames end. The first caller gets the links of the source, to close them."""
        self._stops.append(stop)
        if len(self._stops) > 1:
            return []
        source = self.links[: self._source_links]
        del self.links[: self._source_links]
        if self._on_stop is not None:
            self._on_stop(stop, calls)
        return source

    def _frame_of(self, delta: object) -> Frame:
        if isinstance(delta, str):
            delta = TokenDelta(delta)
        if type(delta) is TokenDelta:
            self.is_raw = True
            self._is_finished |= delta.finish_reason is not None
            return [delta]
        frame = _as_frame(delta)
        self._is_finished = self._is_finished or any(map(finishes, frame))
        self.is_raw = self.is_raw or TokenDelta in map(type, frame)
        return frame

    def _last_frame(self) -> Frame:
        """What finishes a turn that no delta did."""
        stop = self._stops[0] if self._stops else Stop("error" if self.failure else "stop")
        # With a stop string, even an empty one, no parser takes the end for the model's own.
        unparsed = TokenDelta("", (), stop.reason, stop.stop or "")
        return [unparsed if self.is_raw else Finish(stop.reason, stop.stop)]


class SourceInlet(Inlet):
    """Reads a source under an event loop, where another task may stop the turn."""

    def __init__(self, source: Source, on_stop: OnStop | None) -> None:
        self._deltas = iterator_of(source)
        super().__init__([source, self._deltas], on_stop)
        self._generator: Callable[[], Any] = lambda: None  # weak: a cycle would put off finalizers
        self._wait: AsyncioWait | TrioWait = AsyncioWait()
        self._interruption: _Interruption | None = None

    def frames(self, bare: bool) -> AsyncIterator[Any]:
        generator = self._frames(bare)
        self._generator = weakref.ref(generator)
        return generator

    async def _frames(self, bare: bool) -> AsyncIterator[Any]:
        countdown, stops = _CHECKPOINT_EVERY, self._stops
        deltas = _from_iterable(()) if stops else self._deltas
        checkpoint: Callable[[], Awaitable[None]] = partial(asyncio.sleep, 0)
        if under_trio():
            checkpoint = anyio.lowlevel.checkpoint
            deltas = self._wait = TrioWait(deltas)
        try:
            async for delta in deltas:
                if type(delta) is TokenDelta and delta.finish_reason is None and bare:
                    yield delta
                else:
                    yield self._frame_of(delta)
                    if isinstance(delta, (list, tuple)):
                        countdown += 1  # frames come from a pipeline, which has its own checkpoints
                if stops:
                    break
                countdown -= 1
                if not countdown:
                    countdown = _CHECKPOINT_EVERY
                    await checkpoint()
        except Exception as error:
            # The stages first give up what they hold; the outlet then raises.
            if not await self._come_out():
                self.failure.append(error)
        except BaseException as error:
            if not await self._come_out() or isinstance(error, _NO_CANCELLATION):
                raise
        await self._come_out()  # the source may have answered an interruption by ending
        if not self._is_finished:
            yield self._last_frame()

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
