"""Steps the same stages without an event loop.

One coroutine reads the stream, and `feed` resumes it by hand. It pauses in two places: at the top,
to hand over a frame, and at the bottom, when the source has no delta for it.
"""

import sys
from collections import deque
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import suppress
from typing import Any, Final, Self

from unspool.events import Frame, TokenDelta, UsageError
from unspool.runtime.closing import close_all
from unspool.runtime.inlet import Delta
from unspool.runtime.logs import StreamLog
from unspool.runtime.runner import PER_TOKEN, Chain, Stage

_HUNGRY: Final = object()
_END: Final = object()
_AWAITED: Final = (
    "a stage awaited something other than its upstream, which needs an event loop: "
    "iterate over pipeline(deltas) instead of using parse or parser"
)


class _Abandon(BaseException):
    """Unwinds the stages. They cannot mistake it for an error of theirs."""


class _Pause(list[object]):
    """To await it pauses the coroutine with its one item, and costs no call of Python's."""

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

    def __init__(self, stages: Sequence[Stage], log: StreamLog) -> None:
        self._queue: deque[Any] = deque()
        self._open = True
        self._early: Frame = []
        # A running loop's hooks would adopt the generators, and try to close them again later.
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, None)
        try:
            chain = Chain(stages, _source(self._queue), log, checkpoints=False)
            self._reader, self._one_frame_a_delta = _read(chain), chain.is_stock
            self._early = self._pump(self._resume())
        finally:
            sys.set_asyncgen_hooks(*hooks)

    def feed(self, delta: Delta) -> Frame:
        if not self._open:
            raise UsageError("this parser is finished or closed; make one for each stream")
        self._queue.append(delta)
        frame = self._resume()
        # To ask the stock stages for a second frame would double the cost, and never give one.
        if self._one_frame_a_delta and (type(delta) is TokenDelta or type(delta) is str):
            return frame or []
        return self._pump(frame)

    def finish(self) -> Frame:
        """End the stream. Unless a delta gave a finish reason, an unclosed call is aborted."""
        self._open = False
        self._queue.append(_END)
        return self._pump(self._resume())

    def close(self) -> None:
        """Give up on the stream and close its stages."""
        self._open = False
        reader, self._reader = self._reader, None
        if reader is not None:
            with suppress(_Abandon, StopIteration):
                while True:  # cleanup that awaits is unwound too
                    _withdraw(reader.throw(_Abandon()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def _pump(self, frame: Frame | None) -> Frame:
        """`frame` and all that follow it, as one."""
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
    """Take back a trio wait, or trio would wake the host task later."""
    if abort := getattr(signal, "abort_func", None):
        abort(None)


def _wanted_a_loop(error: BaseException) -> bool:
    signs = ("event loop", "async context", "async library")
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
