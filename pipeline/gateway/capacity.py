"""The gateway's limits, and what keeps the work in flight within them."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Final, TypeVar

import anyio
from anyio.lowlevel import RunVar

from unspool.continuing.attempts import RESAMPLES
from unspool.events import UsageError
from unspool.gateway.failures import Refusal
from unspool.wire.encoder import KEEP_ALIVE

SMALL_BYTES: Final = 32 * 2**10
"""Only the number of requests bounds bodies up to this size, so large ones cannot shut them out."""
_MEDIUM_BYTES: Final = 2**20
_MAX_RESAMPLES: Final = 8

_second_tries: Final = RunVar[anyio.CapacityLimiter]("second tries")

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class GatewayLimits:
    """Times are in seconds. docs/gateway.md describes those that `create_app` takes."""

    keep_alive: float = KEEP_ALIVE
    client_timeout: float = 60
    max_requests: int = 2048
    max_body_bytes: int = 16 * 2**20
    resample: int = RESAMPLES
    arriving_bytes: int = 256 * 2**20
    """Of all the large bodies that are still being received."""
    queued_bytes: int = 64 * 2**20
    """Of the large bodies that wait in one lane to be prepared."""
    render_timeout: float = 10
    """Of CPU time, for one request's chat template."""
    ready_timeout: float = 25
    """For all the questions that `/ready` asks the engine. SGLang's `/health` may take 20 s."""

    def __post_init__(self) -> None:
        if not self.keep_alive > 0:
            raise UsageError(
                f"keep_alive must be a positive number of seconds, not {self.keep_alive}"
            )
        if not self.client_timeout > 0:
            raise UsageError(
                f"client_timeout must be more than 0 seconds, not {self.client_timeout}"
            )
        if self.max_requests < 1:
            raise UsageError(f"max_requests must be at least 1, not {self.max_requests}")
        if not 0 <= self.resample <= _MAX_RESAMPLES:
            raise UsageError(f"resample must be from 0 to {_MAX_RESAMPLES}, not {self.resample}")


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

    def __init__(self, queued_bytes: int) -> None:
        cause = "too many large requests are waiting"
        self._lanes = [
            (anyio.Semaphore(threads, fast_acquire=True), Budget(queued_bytes, cause))
            for threads in (2, 1, 1)
        ]

    @asynccontextmanager
    async def turn(self, size: int) -> AsyncIterator[None]:
        threads, queue = self._lanes[(size > SMALL_BYTES) + (size > _MEDIUM_BYTES)]
        with queue.share() as hold:
            hold(size if size > SMALL_BYTES else 0)
            async with threads:
                yield
