"""Runs the same async stages without an event loop, for callers who push deltas.

An event loop is only something that resumes coroutines, and the stock stages wait for nothing but
their source. So `Parser` plays the loop itself. It has one coroutine, `_read`, which iterates over
the stages, and resumes it with `send`. That coroutine pauses in two places, and the value that
`send` returns says which.

    feed(delta) ─► queue ─► _source ─► the stages ─► _read
                               │                       │
                 the queue is empty: `_HUNGRY`    a frame is ready: that frame

Any other value means that a stage waits for a real event loop, which is the caller's mistake.
"""

import sys
import types
from collections import deque
from collections.abc import AsyncIterator, Coroutine, Generator, Sequence
from contextlib import suppress
from typing import Any, Final, Self

from unspool.events import Frame, TokenDelta, UsageError
from unspool.runtime.closing import close_all
from unspool.runtime.inlet import Delta, Inlet
from unspool.runtime.logs import SilentLog, StreamLog
from unspool.runtime.runner import PER_TOKEN, Chain, Stage

_HUNGRY: Final = object()
"""What the coroutine pauses with when it needs another delta."""
_END: Final = object()
"""In the queue, the end of the source."""
_AWAITED: Final = (
    "a stage awaited something other than its upstream, which needs an event loop: "
    "iterate over pipeline(deltas) instead of using parse or parser"
)


class _Abandon(BaseException):
    """Unwinds the stages. They cannot mistake it for an error of theirs."""


class _Pause(list[object]):
    """A list of one item. To await it pauses the coroutine, and `send` returns that item.

    The usual way, a generator made with `types.coroutine`, would cost a call for every token.
    `await` takes any iterator, so a list's own iterator does the same for less.
    """

    __await__ = list.__iter__


async def _source(queue: deque[Any]) -> AsyncIterator[Delta]:
    hungry: Any = _Pause([_HUNGRY])
    while True:
        while not queue:
            await hungry
        delta = queue.popleft()
        if delta is _END:
            return
        yield delta


async def _read(chain: Chain) -> None:
    """Pause with each frame of the chain, and close the chain however that ends."""
    pause: Any = _Pause([None])
    try:
        async for frame in chain.frames:
            if type(frame) is not list or len(frame) != 1 or type(frame[0]) not in PER_TOKEN:
                frame = chain.deliver(frame)
            pause[0] = frame
            await pause
        chain.raise_failure()
    finally:
        await close_all(chain.links)


class Parser:
    """One stream, pushed: `feed` each delta, then `finish`. Both return a frame, maybe empty."""

    _reader: Coroutine[Any, None, None] | None = None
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
            chain = Chain(stages, Inlet(_source(self._queue), None), log, checkpoints=False)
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
        # are hungry would double the cost, so the coroutine stays paused until the next delta.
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
        chain = Chain(stages, Inlet(_source(self._queue), None), SilentLog(), checkpoints=False)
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
