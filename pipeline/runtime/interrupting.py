"""Lets one task interrupt another's wait for a source, and nothing else that it waits for.

A cancel scope around each wait would cost more than the token that it waits for, and would tangle
with any scope that the source holds across a `yield`. So each event loop has a way of its own.
"""

import asyncio
import gc
import sys
import types
from collections.abc import AsyncIterator, Generator
from typing import Any, Self

import anyio


class AsyncioWait:
    """Costs nothing until it is used, when it looks for the task that waits."""

    _task: asyncio.Task[Any] | None = None

    def interrupt(self, generator: object) -> None:
        """Cancel the wait that `generator` is suspended in."""
        for task in asyncio.all_tasks():
            if generator in _awaited_by(task):
                self._task = task
                task.cancel()

    def withdraw(self) -> bool:
        """Take the cancellation back. False if the task is cancelled for another cause as well."""
        return self._task is not None and self._task.uncancel() == 0


def _awaited_by(task: asyncio.Task[Any]) -> Generator[object, None, None]:
    """The task's coroutine, what that awaits, and so on."""
    step: object = task.get_coro()
    while step is not None and not asyncio.isfuture(step):
        yield step
        links = [name for name in ("cr_await", "ag_await", "gi_yieldfrom") if hasattr(step, name)]
        if links:
            step = getattr(step, links[0])
        else:  # what `anext` returns shows its generator only to the garbage collector
            inner = gc.get_referents(step)[:1]
            step = inner[0] if inner and hasattr(step, "throw") else None


class TrioWait:
    """Stands in for the source, and opens a cancel scope only while that is suspended."""

    def __init__(self, source: AsyncIterator[Any]) -> None:
        self._source, self._scope = source, anyio.CancelScope()
        self._is_due = False  # an interruption has yet to reach the source

    def interrupt(self, generator: object) -> None:
        self._is_due = True
        self._scope.cancel()

    def withdraw(self) -> bool:
        """Under trio any other cancellation comes again by itself."""
        return True

    def __aiter__(self) -> Self:
        return self

    @types.coroutine
    def __anext__(self) -> Generator[Any, Any, Any]:
        steps: Any = self._source.__anext__()
        if not hasattr(steps, "send"):
            steps = steps.__await__()
        outcome = None
        while True:
            try:
                signal = steps.send(outcome)
            except StopIteration as done:
                return done.value
            with anyio.CancelScope() as self._scope:
                if self._is_due:
                    self._scope.cancel()
                outcome = yield signal  # trio sends exceptions too, and never throws
            if isinstance(getattr(outcome, "error", None), anyio.get_cancelled_exc_class()):
                self._is_due = False  # so the source's cleanup may await


def under_trio() -> bool:
    try:
        return "trio" in sys.modules and bool(sys.modules["trio"].lowlevel.current_task())
    except RuntimeError:
        return False
