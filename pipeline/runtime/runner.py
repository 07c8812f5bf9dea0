"""Runs stages over a source: wraps deltas into frames, signals the end, and owns closing."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Sequence
from functools import partial
from typing import Any, Final, Self, TypeAlias

import anyio
import anyio.lowlevel

from unspool.events import (
    ArgumentsDelta,
    ContentDelta,
    Diagnostic,
    Event,
    Finish,
    Frame,
    ReasoningDelta,
    Stop,
    TokenDelta,
    UsageError,
)
from unspool.runtime.closing import close_all
from unspool.runtime.logs import StreamLog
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
Delta: TypeAlias = TokenDelta | str | Frame
Source: TypeAlias = AsyncIterable[Delta] | Iterable[Delta]

_CHECKPOINT_EVERY: Final = 512
"""A checkpoint costs several tokens' worth of parsing, so the loop gets few turns."""
_PER_TOKEN: Final = frozenset({ReasoningDelta, ContentDelta, ArgumentsDelta})
_STOCK: Final = (scan, split_reasoning, route_channels, drain_calls, assign_ids, check_calls)
_NO_ONE: Final = object()


class Stream:
    """The frames of one run. However it ends, every stage and the source are closed.

    Use `async with` to have that happen at once when you leave a loop early.
    """

    def __init__(
        self, stages: Sequence[Stage], source: Source, log: StreamLog, checkpoints: bool = True
    ) -> None:
        inlet = _Inlet(source)
        frames: AsyncIterable[Frame] = inlet.frames(checkpoints)
        self._links = inlet.links
        self._links.append(frames)
        sees_calls = False
        for stage in stages:
            sees_calls = sees_calls or function_of(stage) is drain_calls
            guard = None if is_stock(stage) else Guard(frames, partial(inlet.halt, sees_calls))
            if guard is not None:
                self._links.append(frames := guard.watch())
            self._links.append(frames := stage(aiter(frames)))
            if not hasattr(frames, "__aiter__"):
                getattr(frames, "close", lambda: None)()  # a coroutine would warn
                raise UsageError(f"the stage {stage!r} is not an async generator function")
            if guard is not None:
                self._links.append(frames := guard.guarded(frames))
        # The generator must not refer to this object: a cycle would put off its finalizer.
        self._frames: Any = _outlet(frames, self._links, inlet.failure, log)
        self._consumer: object = _NO_ONE

    def __aiter__(self) -> AsyncIterator[Frame]:
        """One task may leave its loop and begin another. Anything else is a second consumer."""
        first, self._consumer = self._consumer, _current_task()
        if first is not _NO_ONE and (first != self._consumer or self._frames.ag_frame is None):
            self._consumer = first
            raise UsageError(
                "a Stream has one consumer, and this one has had it: run the pipeline again, "
                "or hand each frame to all who need it"
            )
        frames: AsyncIterator[Frame] = self._frames
        return frames

    async def __anext__(self) -> Frame:
        if self._frames.ag_running:
            raise UsageError("a Stream has one consumer, and another is waiting for its next frame")
        frame: Frame = await anext(self._frames)
        return frame

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        # A generator that never started runs no cleanup, so the links are closed here as well.
        await close_all([self._frames])
        await close_all(self._links)


def _current_task() -> object:
    try:
        return anyio.get_current_task().id
    except RuntimeError:  # no event loop
        return None


def function_of(stage: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(stage, partial):
        stage = stage.func
    return stage


def is_stock(stage: Stage) -> bool:
    """Such a stage never yields a `Stop`, and yields at most one frame for each that it reads."""
    return function_of(stage) in _STOCK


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


class _Inlet:
    """Turns a source into frames, the last of which always finishes the turn."""

    def __init__(self, source: Source) -> None:
        self._source, self._deltas = source, iterator_of(source)
        self.links: list[object] = [source, self._deltas]
        """All that the stream must close, from the source on."""
        self.failure: list[Exception] = []
        self._stops: list[Stop] = []

    async def frames(self, checkpoints: bool) -> AsyncIterator[Frame]:
        finished, countdown, stops = False, _CHECKPOINT_EVERY, self._stops
        try:
            async for delta in self._deltas:
                if type(delta) is TokenDelta:
                    if delta.finish_reason is not None:
                        finished = True
                    yield [delta]
                elif isinstance(delta, str):
                    yield [TokenDelta(delta)]
                else:
                    frame = _as_frame(delta)
                    finished = finished or any(map(_finishes, frame))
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
        if stops and not finished:
            # With a stop string, even an empty one, no stage takes the end for the model's own.
            yield [TokenDelta("", (), stops[0].reason, stops[0].stop or "")]
        elif not finished:
            yield [TokenDelta("", finish_reason="error" if self.failure else "stop")]

    async def halt(self, sees_calls: bool, stage: object, stop: Stop, calls: int) -> None:
        """Close a stage that has yielded `stop`, and the source."""
        closing = [*self.links[:2], stage] if not self._stops else [stage]
        if not self._stops:
            del self.links[:2]
            if note_stop := getattr(self._source, "note_stop", None):  # it is being recorded
                note_stop(stop, calls if sees_calls else None)
        self._stops.append(stop)
        await close_all(closing)


def _as_frame(item: object) -> Frame:
    if isinstance(item, list | tuple) and all(isinstance(event, Event) for event in item):
        return list(item)
    raise UsageError(f"a delta must be a TokenDelta or a str, not {type(item).__name__}")


def _finishes(event: Event) -> bool:
    return type(event) is Finish or (type(event) is TokenDelta and event.finish_reason is not None)


async def _outlet(
    frames: AsyncIterable[Frame], links: list[object], failure: list[Exception], log: StreamLog
) -> AsyncIterator[Frame]:
    try:
        async for frame in frames:
            match frame:
                case [event] if type(event) in _PER_TOKEN:
                    yield frame
                case [*events]:
                    for event in events:
                        if type(event) is Diagnostic:
                            log.diagnostic(event)
                    if failure:
                        events = [event for event in events if not _finishes(event)]
                    if events:
                        yield events
                case _:
                    kind = type(frame).__name__
                    raise UsageError(f"a stage must yield lists of events, not {kind}")
        if failure:
            raise failure.pop()
    finally:
        await close_all(links)
