"""Maps a function over many items in other processes, in order and with bounded memory."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TypeVar

from unspool.events import SourceError

T = TypeVar("T")
R = TypeVar("R")

_function: Callable[[Any], Any]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_order(
    function: Callable[[T], R], items: Iterator[T], jobs: int
) -> Generator[R, None, None]:
    """`function` is sent to each process once, since it may hold a tokenizer."""
    head = list(islice(items, 2))
    if jobs == 1 or len(head) < 2:
        yield from map(function, chain(head, items))
        return
    others = set(multiprocessing.active_children())
    # A fork would copy locks that the threads of a progress bar or a tokenizer hold.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(jobs, context, _start, (function,)) as pool:
        pending: deque[Future[R]] = deque()
        try:
            for item in chain(head, items):
                with _interrupts_held():
                    pending.append(pool.submit(_call, item))
                if len(pending) > 4 * jobs:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BrokenProcessPool:
            raise SourceError("a worker died, perhaps for lack of memory: lower --jobs") from None
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A new worker inherits the mask, so Ctrl-C cannot catch it while it imports."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, daemon=True).start()


def _follow_parent() -> None:
    """A pool's workers would wait for ever if their parent were killed."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os._exit(1)


def _call(item: Any) -> Any:
    return _function(item)
