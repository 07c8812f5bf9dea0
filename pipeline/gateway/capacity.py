"""Bounds the work in flight: requests, the bodies that are arriving, and those to be prepared."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Final, TypeVar

import anyio
from anyio.lowlevel import RunVar

from unspool.gateway.failures import Refusal

MAX_REQUESTS: Final = 2048
SMALL_BYTES: Final = 32 * 2**10
"""Only the number of requests bounds bodies up to this size, so large ones cannot shut them out."""
_MEDIUM_BYTES: Final = 2**20
_QUEUED_BYTES: Final = 64 * 2**20

_second_tries: Final = RunVar[anyio.CapacityLimiter]("second tries")

T = TypeVar("T")


async def prepare_again(prepare: Callable[[], T]) -> T:
    """For a request that was admitted and needs a second prompt. All of those share one thread."""
    if _second_tries.get(None) is None:
        _second_tries.set(anyio.CapacityLimiter(1))
    return await anyio.to_thread.run_sync(prepare, limiter=_second_tries.get())


class Busy(Refusal):
    """The request may be good, and there is no room for it now."""

    def __init__(self, cause: str) -> None:
        super().__init__(503, f"The server is busy: {cause}. Try again shortly.")


class Budget:
    """An amount that requests share. One that is alone may exceed it, or it could never run."""

    def __init__(self, limit: int, cause: str) -> None:
        self._limit, self._cause, self._used = limit, cause, 0

    @contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that sets this request's amount, or raises `Busy`."""
        held = 0

        def hold(amount: int) -> None:
            nonlocal held
            others = self._used - held
            if amount > held and others and others + amount > self._limit:
                raise Busy(self._cause)
            self._used, held = others + amount, amount

        try:
            yield hold
        finally:
            hold(0)


class Lanes:
    """Turns at preparing, with one queue for each size of body.

    Preparing holds the GIL, so more threads would be no faster and would slow the open streams.
    """

    def __init__(self) -> None:
        cause = "too many large requests are waiting"
        self._lanes = [
            (anyio.Semaphore(threads, fast_acquire=True), Budget(_QUEUED_BYTES, cause))
            for threads in (2, 1, 1)
        ]

    @asynccontextmanager
    async def turn(self, size: int) -> AsyncIterator[None]:
        threads, queue = self._lanes[(size > SMALL_BYTES) + (size > _MEDIUM_BYTES)]
        with queue.share() as hold:
            hold(size if size > SMALL_BYTES else 0)
            async with threads:
                yield
