"""Runs stages over a source: wraps deltas into frames, signals the end, and owns closing."""

import inspect
import math
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, nullcontext
from types import AsyncGeneratorType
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
    TokenDelta,
    UsageError,
)
from unspool.runtime.logs import StreamLog

Stage: TypeAlias = Callable[[AsyncIterator[Frame]], AsyncIterable[Frame]]
Delta: TypeAlias = TokenDelta | str | Frame
Source: TypeAlias = AsyncIterable[Delta] | Iterable[Delta]

_CHECKPOINT_EVERY: Final = 512
"""A checkpoint costs several tokens' worth of parsing, so the loop gets few turns."""
_CLOSING_SECONDS: Final = 5.0
_PER_TOKEN: Final = frozenset({ReasoningDelta, ContentDelta, ArgumentsDelta})


class Stream:
    """The frames of one run. However it ends, every stage and the source are closed.

    Use `async with` to have that happen at once when you leave a loop early.
    """

    def __init__(
        self, stages: Sequence[Stage], source: Source, log: StreamLog, checkpoints: bool = True
    ) -> None:
        deltas = iterator_of(source)
        failure: list[Exception] = []
        frames: AsyncIterable[Frame] = _inlet(deltas, failure, checkpoints)
        self._links: list[object] = (
            [deltas, frames] if deltas is source else [source, deltas, frames]
        )
        for stage in stages:
            frames = stage(aiter(frames))
            self._links.append(frames)
            if not hasattr(frames, "__aiter__"):
                getattr(frames, "close", lambda: None)()  # a coroutine would warn
                raise UsageError(f"the stage {stage!r} is not an async generator function")
        # The generator must not refer to this object: a cycle would put off its finalizer.
        self._frames = _outlet(frames, self._links, failure, log)

    def __aiter__(self) -> AsyncIterator[Frame]:
        return self._frames

    async def __anext__(self) -> Frame:
        return await anext(self._frames)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        # A generator that never started runs no cleanup, so the links are closed here as well.
        await close_all([self._frames])
        await close_all(self._links)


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


async def _inlet(
    deltas: AsyncIterator[Delta], failure: list[Exception], checkpoints: bool
) -> AsyncIterator[Frame]:
    finished, countdown = False, _CHECKPOINT_EVERY
    try:
        async for delta in deltas:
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
                continue  # frames come from another pipeline, which has its own checkpoints
            countdown -= 1
            if not countdown and checkpoints:
                countdown = _CHECKPOINT_EVERY
                await anyio.lowlevel.checkpoint()
    except Exception as error:
        # The stages first give up what they hold; the outlet then raises.
        failure.append(error)
    if not finished:
        yield [TokenDelta("", finish_reason="error" if failure else "stop")]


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


async def close_all(links: list[Any]) -> None:
    """Close from the consumer's end back, even under cancellation and past errors."""
    pending = {id(link): link for link in links if _needs_closing(link)}.values()
    links.clear()
    if pending:
        # Shielded only at need: a source may be suspended inside a cancel scope of its own.
        with anyio.move_on_after(_CLOSING_SECONDS, shield=True) if _cancelled() else nullcontext():
            async with AsyncExitStack() as stack:
                for link in pending:
                    stack.push_async_callback(_close, link)


def _needs_closing(link: object) -> bool:
    if isinstance(link, AsyncGeneratorType):
        return link.ag_frame is not None
    return hasattr(link, "aclose") or hasattr(link, "close")


async def _close(link: Any) -> None:
    closing = link.aclose() if hasattr(link, "aclose") else link.close()
    if inspect.isawaitable(closing):
        await closing


def _cancelled() -> bool:
    try:
        return anyio.current_effective_deadline() == -math.inf
    except RuntimeError:  # the push driver runs with no event loop
        return False
