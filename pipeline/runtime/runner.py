"""Links stages into a chain over a source, and runs that as a `Stream`, which owns closing.

    source ─► Inlet ─► stage ─► ... ─► stage ─► _outlet ─► the consumer

A stage that is not a stock one gets a `Guard` around it, which checks what it yields and acts
on its `Stop`.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any, Final, Self, TypeAlias

import anyio

from unspool.events import (
    ArgumentsDelta,
    ContentDelta,
    Diagnostic,
    Frame,
    ReasoningDelta,
    UsageError,
)
from unspool.runtime.closing import CLOSING_SECONDS, close_all
from unspool.runtime.inlet import Inlet, OnStop, Source, SourceInlet, finishes
from unspool.runtime.logs import StreamLog
from unspool.runtime.outflow import Outflow
from unspool.runtime.stopping import Guard
from unspool.stages import (
    assign_ids,
    check_calls,
    drain_calls,
    route_channels,
    scan,
    split_reasoning,
)

Stage: TypeAlias = Callable[[AsyncIterator[Frame]], AsyncIterable[Frame]]

PER_TOKEN: Final = frozenset({ReasoningDelta, ContentDelta, ArgumentsDelta})
"""A frame of one such event is ready for the consumer as it is."""
_STOCK: Final = (scan, split_reasoning, route_channels, drain_calls, assign_ids, check_calls)
"""These never yield a `Stop`, and yield at most one frame for each that they read."""
_NO_ONE: Final = object()


class Chain:
    """The running stages of one stream. A driver reads `frames`, and in the end closes `links`."""

    def __init__(self, stages: Sequence[Stage], inlet: Inlet, log: StreamLog) -> None:
        functions = list(map(function_of, stages))
        inlet.is_raw = scan in functions
        frames: AsyncIterable[Frame] = inlet.frames(bare=functions[:1] == [scan])
        self.links, self._failure, self._log = inlet.links, inlet.failure, log
        self.links.append(frames)
        self.is_stock, sees_calls = True, False
        for stage, function in zip(stages, functions, strict=True):
            if function in _STOCK:
                sees_calls = sees_calls or function is drain_calls
                self.links.append(frames := stage(aiter(frames)))
            else:
                self.is_stock = False
                before_drainer = not sees_calls and drain_calls in functions
                halt = partial(inlet.halt, sees_calls)
                guard = Guard(frames, Outflow(name_of(stage)), halt, before_drainer)
                frames = self._guarded(stage, guard)
        self.frames = frames

    def deliver(self, frame: Frame) -> Frame:
        """What the consumer gets of a frame. Its diagnostics are logged."""
        for event in frame:
            if type(event) is Diagnostic:
                self._log.diagnostic(event)
        return [event for event in frame if not finishes(event)] if self._failure else list(frame)

    def raise_failure(self) -> None:
        """After the last frame, raise what the source did."""
        if self._failure:
            raise self._failure.pop()

    def _guarded(self, stage: Stage, guard: Guard) -> AsyncIterable[Frame]:
        self.links.append(watched := guard.watch())
        self.links.append(frames := stage(watched))
        if not hasattr(frames, "__aiter__"):
            getattr(frames, "close", lambda: None)()  # a coroutine would warn
            raise UsageError(f"the stage {stage!r} is not an async generator function")
        self.links.append(frames := guard.guarded(frames))
        return frames


class Stream:
    """The frames of one run. However it ends, every stage and the source are closed.

    Use `async with` to have that happen at once when you leave a loop early.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        source: Source,
        log: StreamLog,
        *,
        on_stop: OnStop | None = None,
        closing_seconds: float = CLOSING_SECONDS,
    ) -> None:
        self._inlet = SourceInlet(source, on_stop)
        chain = Chain(stages, self._inlet, log)
        self._links, self._closing_seconds = chain.links, closing_seconds
        # The generator must not refer to this object: a cycle would put off its finalizer.
        self._frames: Any = _outlet(chain, closing_seconds)
        self._consumer: object = _NO_ONE  # the task that has begun a loop
        self._reader: object = _NO_ONE  # that task, or else the first to call `anext`

    def __aiter__(self) -> AsyncIterator[Frame]:
        """One task may leave its loop and begin another. Anything else is a second consumer."""
        first, self._consumer = self._consumer, _current_task()
        if first is not _NO_ONE and (first != self._consumer or self._frames.ag_frame is None):
            self._consumer = first
            raise UsageError(
                "a Stream has one consumer, and this one has had it: run the pipeline again, "
                "or hand each frame to all who need it"
            )
        self._reader = self._consumer
        # To go through `__anext__` would add a call to every frame, so loops get the generator.
        frames: AsyncIterator[Frame] = self._frames
        return frames

    async def __anext__(self) -> Frame:
        if self._frames.ag_running:
            raise UsageError("a Stream has one consumer, and another is waiting for its next frame")
        if self._reader is _NO_ONE:
            self._reader = _current_task()
        frame: Frame = await anext(self._frames)
        return frame

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await (self.aclose() if self._frames.ag_running else self._close_all())

    async def aclose(self) -> None:
        """Close the source. A task that is reading still gets what was held, and a `Finish`."""
        if self._frames.ag_running or self._is_left_to_another_task():
            await self._inlet.cancel(self._closing_seconds)
        else:
            await self._close_all()

    def _is_left_to_another_task(self) -> bool:
        """Whether the reader is yet to begin, or is busy elsewhere between two frames."""
        if self._frames.ag_frame is None or self._reader == _current_task():
            return False
        alive = (task.id == self._reader for task in anyio.get_running_tasks())
        return self._reader is _NO_ONE or any(alive)

    async def _close_all(self) -> None:
        # A generator that never started runs no cleanup, so the links are closed here as well.
        await close_all([self._frames], self._closing_seconds)
        await close_all(self._links, self._closing_seconds)


def _current_task() -> object:
    try:
        return id(asyncio.current_task())  # asking anyio costs as much as twenty tokens
    except RuntimeError:
        try:
            return anyio.get_current_task().id
        except RuntimeError:  # no event loop
            return None


def function_of(stage: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(stage, partial):
        stage = stage.func
    return stage


def name_of(stage: Callable[..., Any]) -> str:
    named = stage if hasattr(stage, "__name__") else function_of(stage)
    return getattr(named, "__name__", type(named).__name__)


async def _outlet(chain: Chain, closing_seconds: float) -> AsyncIterator[Frame]:
    try:
        async for frame in chain.frames:
            match frame:
                case [event] if type(event) in PER_TOKEN:
                    yield frame
                case _ if events := chain.deliver(frame):
                    yield events
        chain.raise_failure()
    finally:
        await close_all(chain.links, closing_seconds)
