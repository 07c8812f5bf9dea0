"""Tells the reader of an engine's deltas which of them came in one read from the network."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(slots=True)
class Burst:
    """While `under_way`, output may be held: `flush` is awaited before the engine is read again.

    The deltas themselves stay apart, so their ids, logprobs and spans are those of single steps.
    """

    flush: Callable[[], Awaitable[None]]
    under_way: bool = False


current_burst: ContextVar[Burst | None] = ContextVar("current_burst", default=None)
"""Set by the task that reads the deltas, since a pipeline stands between it and the engine."""
