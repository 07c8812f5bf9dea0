"""What anyio does not offer alike under asyncio and trio: a task that is in no task group."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any

import anyio


def event_loop() -> tuple[Any, Callable[[], float], Callable[[Any], Callable[[], object]]]:
    """Its class of events, its clock, and a way to start a task that gives the task's `cancel`."""
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        loop = asyncio.get_running_loop()
        return asyncio.Event, loop.time, lambda function: loop.create_task(function()).cancel
    trio = import_module("trio")

    def start_task(function: Callable[[], Awaitable[None]]) -> Callable[[], object]:
        async def run() -> None:
            with scope:
                await function()

        scope = anyio.CancelScope()
        trio.lowlevel.spawn_system_task(run, context=contextvars.copy_context())
        return scope.cancel

    return trio.Event, trio.current_time, start_task
