"""Steps the same stages without an event loop."""

import sys
from collections import deque
from collections.abc import AsyncIterator, Coroutine, Generator, Sequence
from contextlib import suppress
from types import coroutine
from typing import Any, Final, Self

from unspool.events import Frame, UsageError
from unspool.runtime.logs import StreamLog
from unspool.runtime.runner import Delta, Stage, Stream

_HUNGRY: Final = object()
_END: Final = object()
_AWAITED: Final = (
    "a stage awaited something other than its upstream, which needs an event loop: "
    "iterate over pipeline(deltas) instead of using parse or parser"
)


class _Abandon(BaseException):
    """Unwinds the stages. They cannot mistake it for an error of theirs."""


@coroutine
def _wait_for_input() -> Generator[object, None, None]:
    yield _HUNGRY


async def _source(queue: deque[Any]) -> AsyncIterator[Delta]:
    while True:
        while not queue:
            await _wait_for_input()
        delta = queue.popleft()
        if delta is _END:
            return
        yield delta


class Parser:
    """One stream, pushed: `feed` each delta, then `finish`. Both return a frame, maybe empty."""

    _step: Coroutine[Any, Any, Frame] | None = None

    def __init__(self, stages: Sequence[Stage], log: StreamLog) -> None:
        self._queue: deque[Any] = deque()
        self._open = True
        self._early: Frame = []
        # A running loop's hooks would adopt the generators, and try to close them again later.
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, None)
        try:
            self._frames: Any = aiter(Stream(stages, _source(self._queue), log, checkpoints=False))
            self._early = self._pump()
        finally:
            sys.set_asyncgen_hooks(*hooks)

    def feed(self, delta: Delta) -> Frame:
        if not self._open:
            raise UsageError("this parser is finished or closed; make one for each stream")
        self._queue.append(delta)
        return self._pump()

    def finish(self) -> Frame:
        """End the stream, which counts as `stop` unless a delta gave a reason."""
        self._open = False
        self._queue.append(_END)
        return self._pump()

    def close(self) -> None:
        """Give up on the stream and close its stages."""
        self._open, self._frames = False, None
        step, self._step = self._step, None
        if step is not None:
            with suppress(_Abandon, StopIteration, StopAsyncIteration):
                while True:  # cleanup that awaits is unwound too
                    _withdraw(step.throw(_Abandon()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def _pump(self) -> Frame:
        out, self._early = self._early, []
        step, self._step = self._step, None
        while self._frames is not None:
            step = step or self._frames.__anext__()
            try:
                signal = step.send(None)
            except StopIteration as done:
                out += done.value
                step = None
                continue
            except StopAsyncIteration:
                self._frames = None
                break
            except BaseException as error:
                self._open, self._frames = False, None
                if _wanted_a_loop(error):
                    raise UsageError(_AWAITED) from error
                raise
            self._step = step
            if signal is _HUNGRY:
                return out
            _withdraw(signal)
            self.close()
            raise UsageError(_AWAITED)
        self._queue.clear()  # a stage ended the stream early
        return out


def _withdraw(signal: Any) -> None:
    """Take back a trio wait, or trio would wake the host task later."""
    if abort := getattr(signal, "abort_func", None):
        abort(None)


def _wanted_a_loop(error: BaseException) -> bool:
    signs = ("event loop", "async context", "async library")
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
