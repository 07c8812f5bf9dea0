"""Runs the same async stages without an event loop, for callers who push deltas.

An event loop is only something that resumes coroutines, and the stock stages wait for nothing but
their source. So `Parser` plays the loop itself. It has one generator, `_read`, which awaits the
stages, and resumes it with `send`. That generator pauses in two places, and the value that
`send` returns says which.

    feed(delta) ─► queue ─► _QueueInlet ─► the stages ─► _read
                                 │                         │
                   the queue is empty: `_HUNGRY`      a frame is ready: that frame

Any other value means that a stage waits for a real event loop, which is the caller's mistake.
"""

import sys
import types
from collections import deque
from collections.abc import AsyncIterator, Generator, Sequence
from contextlib import suppress
from typing import Any, Final, Self

from unspool.events import Frame, TokenDelta, UsageError
from unspool.runtime.closing import close_all
from unspool.runtime.inlet import Delta, Inlet
from unspool.runtime.logs import SilentLog, StreamLog
from unspool.runtime.runner import PER_TOKEN, Chain, Stage

_HUNGRY: Final = object()
"""What `_read` pauses with when it needs another delta."""
_END: Final = object()
"""In the queue, the end of the source."""
_AWAITED: Final = (
    "a stage awaited something other than its upstream, which needs an event loop: "
    "iterate over pipeline(deltas) instead of using parse or parser"
)


class _Abandon(BaseException):
    """Unwinds the stages. They cannot mistake it for an error of theirs."""


@types.coroutine
def _hunger() -> Generator[object, None, None]:
    yield _HUNGRY


class _QueueInlet(Inlet):
    """Gives what has been pushed. The caller's loop, if there is one, is not ours to yield to."""

    def __init__(self, queue: deque[Any]) -> None:
        super().__init__([], None)
        self._queue = queue

    async def frames(self, bare: bool) -> AsyncIterator[Any]:
        queue, stops = self._queue, self._stops
        while not stops:
            while not queue:
                await _hunger()
            delta = queue.popleft()
            if type(delta) is TokenDelta and delta.finish_reason is None and bare:
                yield delta
            elif delta is _END:
                break
            else:
                try:
                    yield self._frame_of(delta)
                except UsageError as error:  # the stages first give up what they hold
                    self.failure.append(error)
                    break
        if not self._is_finished:
            yield self._last_frame()


def _read(chain: Chain) -> Generator[Any, Any, None]:
    """Pause with each frame of the chain, and close the chain however that ends."""
    frames: Any = chain.frames  # an async generator, whose steps can be awaited with `yield from`
    try:
        with suppress(StopAsyncIteration):
            while True:
                frame = yield from frames.asend(None)
                if len(frame) == 1 and type(frame[0]) in PER_TOKEN:
                    yield frame
                else:
                    yield chain.deliver(frame)
        chain.raise_failure()
    finally:
        yield from close_all(chain.links).__await__()


class Parser:
    """One stream, pushed: `feed` each delta, then `finish`. Both return a frame, maybe empty."""

    _reader: Generator[Any, Any, None] | None = None
    """None once the stream is over. `__del__` reads it even if `__init__` raised."""

    def __init__(self, stages: Sequence[Stage], log: StreamLog) -> None:
        self._queue: deque[Any] = deque()
        self._open = True
        self._early: Frame = []  # what stages yielded before the first delta
        # A running event loop adopts each async generator as it starts, to close it at shutdown.
        # These are ours to close, so its hooks are off while they start.
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, None)
        try:
            chain = Chain(stages, _QueueInlet(self._queue), log)
            self._reader, self._one_frame_a_delta = _read(chain), chain.is_stock
            self._early = self._gather(self._resume())
        finally:
            sys.set_asyncgen_hooks(*hooks)

    def feed(self, delta: Delta) -> Frame:
        if not self._open:
            raise UsageError("this parser is finished or closed; make one for each stream")
        self._queue.append(delta)
        frame = self._resume()
        # The stock stages give at most one frame for a delta. To resume them only to hear that they
        # are hungry would double the cost, so `_read` stays paused until the next delta.
        if self._one_frame_a_delta and (type(delta) is TokenDelta or type(delta) is str):
            return frame or []
        return self._gather(frame)

    def finish(self) -> Frame:
        """End the stream. Unless a delta gave a finish reason, an unclosed call is aborted."""
        self._open = False
        self._queue.append(_END)
        return self._gather(self._resume())

    def close(self) -> None:
        """Give up on the stream and close its stages."""
        self._open = False
        reader, self._reader = self._reader, None
        if reader is not None:
            with suppress(_Abandon, StopIteration):
                while True:  # a stage's cleanup may await, and is then interrupted again
                    _withdraw(reader.throw(_Abandon()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def _gather(self, frame: Frame | None) -> Frame:
        """`frame`, and all that the stages yield before they need a delta, as one frame."""
        out, self._early = self._early, []
        while frame is not None:
            out += frame
            frame = self._resume()
        return out

    def _resume(self) -> Frame | None:
        """The next frame; None if the stages need a delta, or have ended."""
        if self._reader is None:
            self._queue.clear()  # a stage ended the stream early
            return None
        try:
            signal = self._reader.send(None)
        except StopIteration:
            self._reader = None
            return None
        except BaseException as error:
            self._open, self._reader = False, None
            if _wanted_a_loop(error):
                raise UsageError(_AWAITED) from error
            raise
        if type(signal) is list:
            return signal
        if signal is not _HUNGRY:
            _withdraw(signal)
            self.close()
            raise UsageError(_AWAITED)
        return None


def _withdraw(signal: Any) -> None:
    """Cancel what a stage began to wait for under trio, which would else wake the caller's task."""
    if abort := getattr(signal, "abort_func", None):
        abort(None)


def _wanted_a_loop(error: BaseException) -> bool:
    signs = ("event loop", "async context", "async library")
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)


class AwaitingParser:
    """Like `Parser`, for a caller that is itself a coroutine, so that its stages may await.

    What a stage waits for is handed on to the caller's event loop. A caller that has none passes
    a `refusal`, which is raised instead.
    """

    def __init__(self, stages: Sequence[Stage], refusal: str | None = None) -> None:
        self._queue: deque[Any] = deque()
        self._refusal = refusal
        chain = Chain(stages, _QueueInlet(self._queue), SilentLog())
        self._reader = _read(chain)
        self.ended = self._running = False

    async def feed(self, frame: Frame) -> Frame:
        self._queue.append(frame)
        return await self._run(None)

    async def finish(self) -> Frame:
        self._queue.append(_END)
        return await self._run(None)

    async def aclose(self) -> None:
        """Give up on the stream. A stage's cleanup may await."""
        if not self._running:  # else another task waits in a stage, and closes it on its way out
            with suppress(_Abandon):
                await self._run(_Abandon())

    def close(self) -> None:
        """Give up on the stream, and interrupt any cleanup that awaits."""
        if not self.ended and not self._running:
            self.ended = True
            with suppress(_Abandon, StopIteration):
                while True:
                    _withdraw(self._reader.throw(_Abandon()))

    @types.coroutine
    def _run(self, error: BaseException | None) -> Generator[Any, Any, Frame]:
        """All that the stages yield before they need another frame."""
        out: Frame = []
        answer = None
        while not self.ended:
            signal = self._resume(answer, error)
            answer = error = None
            if signal is _HUNGRY:
                break
            if type(signal) is list:
                out += signal
            elif self._refusal is not None:
                _withdraw(signal)
                self.close()
                raise UsageError(self._refusal)
            else:
                self._running = True
                try:
                    answer = yield signal
                except BaseException as thrown:  # a cancellation, which is the stage's to hear
                    error = thrown
                self._running = False
        return out

    def _resume(self, answer: Any, error: BaseException | None) -> Any:
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, None)  # the stages are ours to close, as in `Parser`
        try:
            return self._reader.send(answer) if error is None else self._reader.throw(error)
        except StopIteration:
            self.ended = True
            return []
        except BaseException as raised:
            self.ended = True
            if self._refusal is not None and _wanted_a_loop(raised):
                raise UsageError(self._refusal) from raised
            raise
        finally:
            sys.set_asyncgen_hooks(*hooks)
