"""Gives up on a client that has stopped reading, under any ASGI server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Final

import anyio
from starlette.types import Message, Send

CLIENT_TIMEOUT: Final = 60
LOOKS: Final = 4
"""How many times a watchdog looks within one timeout."""


class WriteWatch:
    """A write only counts itself. A timer for each would cost more than parsing its token."""

    def __init__(self, send: Send, timeout: float) -> None:
        self._send, self._timeout = send, timeout
        self._begun = self._ended = 0
        self.gave_up = False

    async def send(self, message: Message) -> None:
        self._begun += 1
        try:
            await self._send(message)
        finally:
            self._ended += 1

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Cancels its block when one write has waited for the whole timeout."""
        async with anyio.create_task_group() as group:
            group.start_soon(self._watch, group.cancel_scope)
            yield
            group.cancel_scope.cancel()

    async def _watch(self, scope: anyio.CancelScope) -> None:
        stuck = 0
        while stuck < LOOKS:
            ended, waiting = self._ended, self._begun > self._ended
            await anyio.sleep(self._timeout / LOOKS)
            stuck = stuck + 1 if waiting and ended == self._ended else 0
        self.gave_up = True
        scope.cancel()
