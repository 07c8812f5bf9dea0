"""Fills the silences of an async generator, under asyncio or trio.

A timeout around `anext` would end the generator, so a task of its own reads it. That task is in no
task group: a group must not stay open across a `yield`, and servers close a response's generator
from other tasks than the one that read it.
"""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, Generic, TypeVar

import anyio

from unspool.runtime.closing import close_all
from unspool.runtime.event_loops import event_loop

T = TypeVar("T")


async def fill_silences(
    items: AsyncGenerator[T, None], seconds: float, filler: Callable[[], T]
) -> AsyncGenerator[T, None]:
    """The items, and `filler()` whenever the next one has taken another `seconds`."""
    reader = _Reader(items, seconds)
    try:
        while reader.items or not reader.ended.is_set():
            if not reader.items:
                await reader.ask().wait()
            if reader.items:
                yield reader.items.pop()
            elif not reader.ended.is_set() and (filling := filler()):
                yield filling
    finally:
        await close_all([reader])


class _Reader(Generic[T]):
    """Reads one item each time that it is asked, so a slow client still slows the source.

    A timeout and anyio's events would cost several times what an item does. So one timer serves
    the whole stream, and the events are the event loop's own.
    """

    def __init__(self, source: AsyncGenerator[T, None], seconds: float) -> None:
        self._event, self._now, start_task = event_loop()
        self.items: list[T] = []  # the one that has been read, until it is taken
        self.ended, self._answered, self._asked = self._event(), self._event(), self._event()
        self._source, self._seconds, self._due = source, seconds, self._now() + seconds
        self._error: BaseException | None = None
        self._closing = False
        self._cancel, self._stop_timer = start_task(self._read), start_task(self._time)

    def ask(self) -> Any:
        """An event that is set at the next item, at the end, or when the time is up."""
        self._answered, self._due = self._event(), self._now() + self._seconds
        self._asked.set()
        return self._answered

    async def aclose(self) -> None:
        """Close the source, and raise what it raised."""
        if not self.ended.is_set():
            self._closing = True
            if self._asked.is_set():
                self._cancel()
            self._asked.set()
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
                    self._asked = self._event()
                    self._answered.set()
                    await self._asked.wait()
                    if self._closing:
                        break
        except BaseException as error:
            if not (self._closing and isinstance(error, anyio.get_cancelled_exc_class())):
                self._error = error
        finally:
            self._stop_timer()
            self.ended.set()
            self._answered.set()

    async def _time(self) -> None:
        while True:
            if (left := self._due - self._now()) <= 0:
                self._answered.set()
            await anyio.sleep(left if left > 0 else self._seconds)
