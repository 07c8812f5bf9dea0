"""Ends a render that takes too long, or that nobody waits for. A thread cannot be cancelled.

Some templates look through the whole history for each message, which takes minutes for a long one.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from unspool.events import RequestError

_is_over = ContextVar[Callable[[], bool]]("is_over", default=lambda: False)


class _Over(BaseException):
    """No `Exception`, which a probe would remember as a habit of the template."""


def check_time() -> None:
    if _is_over.get()():
        raise _Over


@contextmanager
def time_limit(seconds: float, is_unwanted: Callable[[], bool]) -> Iterator[None]:
    """For the templates that run within it. Only this thread's CPU time counts."""
    earliest, spent = time.monotonic() + seconds, time.thread_time() + seconds
    token = _is_over.set(  # the first clock is much quicker to read
        lambda: is_unwanted() or (time.monotonic() > earliest and time.thread_time() > spent)
    )
    try:
        yield
    except _Over:
        problem = f"take the chat template more than {seconds:g} seconds to show: send fewer"
        raise RequestError("messages", problem) from None
    finally:
        _is_over.reset(token)
