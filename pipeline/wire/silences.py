"""Fills the silences of an async generator, under asyncio or trio.

A timeout around `anext` would end the generator, so a task of its own reads it. That task is in no
task group: a group must not stay open across a `yield`, and servers close a response's generator
from other tasks than the one that read it.
"""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from importlib import import_module
from typing import Generic, TypeVar

import anyio

from unspool.runtime.closing import close_all

T = TypeVar("T")


async def fill_silences(
    items: AsyncGenerator[T, None], seconds: float, filler: Callable[[], T]
) -> AsyncGenerator[T, None]:
    """The items, and `filler()` whenever the next one has taken another `seconds`."""
    reader = _Reader(items)
    try:
        while True:
            with anyio.move_on_after(seconds):
                await reader.answered.wait()
            if reader.items:
                yield reader.items[0]
                reader.ask_again()
            elif reader.ended.is_set():
                return
            elif filling := filler():
                yield filling
    finally:
        await close_all([reader])


class _Reader(Generic[T]):
    """Reads one item each time that it is asked, so a slow client still slows the source."""

    def __init__(self, source: AsyncGenerator[T, None]) -> None:
        self.items: list[T] = []  # the one that has been read, until the next is asked for
        self.answered, self.ended, self._asked = anyio.Event(), anyio.Event(), anyio.Event()
        self._source = source
        self._error: BaseException | None = None
        self._closing = False
        self._cancel = _start_task(self._read)

    def ask_again(self) -> None:
        self.items.clear()
        if not self.ended.is_set():
            self.answered = anyio.Event()
        self._asked.set()

    async def aclose(self) -> None:
        """Close the source, and raise what it raised."""
        if not self.ended.is_set():
            self._closing = True
            if self.items:
                self._asked.set()
            else:
                self._cancel()
            await self.ended.wait()
        if self._error is not None:
            raise self._error

    async def _read(self) -> None:
        try:
            async with aclosing(self._source):
                async for item in self._source:
                    if self._closing:
                        break
                    self.items.append(item)
                    self._asked = anyio.Event()
                    self.answered.set()
                    await self._asked.wait()
                    if self._closing:
                        break
        except BaseException as error:
            if not (self._closing and isinstance(error, anyio.get_cancelled_exc_class())):
                self._error = error
        finally:
            self.ended.set()
            self.answered.set()


def _start_task(function: Callable[[], Awaitable[None]]) -> Callable[[], object]:
    """Start a task with the caller's context variables, and give the function that cancels it."""
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        return asyncio.ensure_future(function()).cancel
    scope = anyio.CancelScope()

    async def run() -> None:
        with scope:
            await function()

    import_module("trio").lowlevel.spawn_system_task(run, context=contextvars.copy_context())
    return scope.cancel
