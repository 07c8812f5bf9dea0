"""Closes the links of a stream: its stages, and its source."""

import asyncio
import inspect
import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from types import AsyncGeneratorType
from typing import Any, Final

from anyio import current_effective_deadline, move_on_after  # not lazily: `__del__` comes here

CLOSING_SECONDS: Final = 5.0
"""How long closing may hold up a task that has been cancelled."""


async def close_all(links: list[Any], seconds: float = CLOSING_SECONDS) -> None:
    """Close from the consumer's end back, even under cancellation and past errors."""
    pending = {id(link): link for link in links if _needs_closing(link)}.values()
    links.clear()
    if not pending:
        return
    async with AsyncExitStack() as stack:
        # A source may be suspended inside a cancel scope of its own, and cannot leave that scope
        # while ours is open. So we open one only if closing would otherwise be cancelled.
        if _in_cancelled_scope():
            stack.enter_context(move_on_after(seconds, shield=True))
        elif _in_cancelled_task():
            await stack.enter_async_context(_asyncio_move_on_after(seconds))
        for link in pending:
            stack.push_async_callback(_close, link)


def _needs_closing(link: object) -> bool:
    if isinstance(link, AsyncGeneratorType):
        return link.ag_frame is not None
    return hasattr(link, "aclose") or hasattr(link, "close")


async def _close(link: Any) -> None:
    closing = link.aclose() if hasattr(link, "aclose") else link.close()
    if inspect.isawaitable(closing):
        await closing


def _in_cancelled_scope() -> bool:
    try:
        return current_effective_deadline() == -math.inf
    except RuntimeError:  # the push driver runs with no event loop
        return False


def _in_cancelled_task() -> bool:
    """asyncio's own cancellation, which comes once and which anyio's scopes do not show."""
    try:
        task = asyncio.current_task()
    except RuntimeError:  # another event loop, or none
        return False
    return task is not None and task.cancelling() > 0


@asynccontextmanager
async def _asyncio_move_on_after(seconds: float) -> AsyncIterator[None]:
    timeout = asyncio.timeout(seconds)
    try:
        async with timeout:
            yield
    except TimeoutError:
        if not timeout.expired():
            raise
