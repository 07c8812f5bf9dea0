"""Writes one response under any ASGI server, and gives up on a client that stops reading.

A timer for each write would cost more than parsing its token. So `flush`, which sends a stream's
output, only notes when it began, and `watch` looks at that from the task that sends keep-alives.
The other writes are few, and each has a timer of its own.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final

import anyio
import anyio.lowlevel
from starlette.types import Send

from unspool.requests.chat_request import Json, to_json
from unspool.runtime.logs import host_logger

_EVENT_STREAM: Final = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_RETRY_AFTER: Final = (b"retry-after", b"1")
_HEADER_FOR: Final = {408: (b"connection", b"close"), 429: _RETRY_AFTER, 503: _RETRY_AFTER}


class ResponseWriter:
    """A stream's headers wait for its first write, so an early failure can still have a status."""

    def __init__(self, send: Send, timeout: float, send_body: Send | None = None) -> None:
        self._send, self._send_body, self._timeout = send, send_body or send, timeout
        self._writing = False
        self._written: anyio.Event | None = None  # made only when a second writer has to wait
        self._write_began = time.monotonic()
        self.unsent: list[bytes] = []
        self.status: int | None = None
        self.client_stays = anyio.CancelScope()
        """To be entered around the whole answer. It is cancelled if the client is lost."""

    async def json(self, status: int, body: Json) -> None:
        self.status, data = status, to_json(body)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(data))]
        if status in _HEADER_FOR:
            headers.append(_HEADER_FOR[status])
        with anyio.move_on_after(self._timeout) as timer, suppress(OSError):
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
            await self._send({"type": "http.response.body", "body": data})
        if timer.cancelled_caught:
            self._give_up()

    async def write(self, data: bytes, last: bool = False) -> None:
        self.unsent.append(data)
        with anyio.move_on_after(self._timeout) as timer:
            await self.flush(last)
        if timer.cancelled_caught:
            self._give_up()

    async def flush(self, last: bool = False) -> None:
        """Send all that is unsent as one write, after any write that is under way."""
        while self._writing:
            self._written = self._written or anyio.Event()
            await self._written.wait()
        if not self.unsent:
            return
        self._writing, self._write_began = True, time.monotonic()
        try:
            if self.status is None:
                self.status = 200
                await self._send(
                    {"type": "http.response.start", "status": 200, "headers": _EVENT_STREAM}
                )
            data = b"".join(self.unsent)
            self.unsent.clear()
            body = {"type": "http.response.body", "body": data, "more_body": not last}
            await (self._send if last else self._send_body)(body)
        except OSError:  # from ASGI 2.4 on, this is how a server says that the client has left
            self.client_stays.cancel()
        finally:
            self._writing = False
            if self._written is not None:
                self._written.set()
                self._written = None

    async def watch(self, silence: float, keep_alive: Callable[[], bytes]) -> None:
        """Until cancelled, send a keep-alive after each `silence`, and time out a stuck `flush`."""
        while True:
            # A keep-alive that is numbered and then not sent would leave a gap.
            await anyio.lowlevel.checkpoint_if_cancelled()
            patience = self._timeout if self._writing else silence
            left = self._write_began + patience - time.monotonic()
            if left > 0:
                # A write may begin or end meanwhile, and then the other limit applies.
                await anyio.sleep(min(left, silence, self._timeout))
            elif self._writing:
                self._give_up()
            else:
                await self.write(keep_alive())
                await anyio.lowlevel.checkpoint()

    def _give_up(self) -> None:
        if (logger := host_logger()) is not None:
            logger.warning("client stopped reading", seconds=self._timeout)
        self.client_stays.cancel()
