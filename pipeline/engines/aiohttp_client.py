"""One request through aiohttp, which costs less than httpx2 and needs asyncio."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import anyio

from unspool.engines.http_clients import MAX_CONNECT_SECONDS, Reply, Request, failure_of


class _Body:
    """Reads aiohttp's stream, with a limit on silence. Its own sets a new timer for each read."""

    def __init__(self, response: Any, timeout: float) -> None:
        self._content, self._timeout = response.content, timeout
        self._waiting_since: float | None = None
        self._received = 0
        self._watch()
        if response.connection is not None:
            if (closed := response.connection.protocol.closed) is None:
                self._closed(None)
            else:
                closed.add_done_callback(self._closed)

    async def read(self) -> bytes:
        content, self._waiting_since = self._content, time.monotonic()
        self._received = content.total_bytes
        try:
            block: bytes = await content.readany()
        except Exception as error:
            # aiohttp reports a break ahead of the bytes that came before it. They go first.
            content.set_exception(None)
            block = content.read_nowait()
            content.set_exception(error)
            if not block and not content.at_eof():
                raise
        self._waiting_since = None
        return block

    def _closed(self, closed: asyncio.Future[None] | None) -> None:
        """On broken chunked framing, aiohttp hangs up and leaves its reader waiting."""
        error = closed.exception() if closed and not closed.cancelled() else None
        if not self._content.is_eof() and self._content.exception() is None:
            self._content.set_exception(error or ConnectionError())

    def _watch(self) -> None:
        # Bytes may have come whose reader has not had its turn yet.
        since = self._waiting_since if self._content.total_bytes == self._received else None
        left = self._timeout - (0 if since is None else time.monotonic() - since)
        if left > 0:
            self.timer = asyncio.get_running_loop().call_later(left, self._watch)
        else:
            self._content.set_exception(TimeoutError())


@asynccontextmanager
async def through_aiohttp(request: Request) -> AsyncIterator[Reply]:
    """A session for each request, so that an engine belongs to no loop and needs no closing."""
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=request.tls, force_close=True),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(connect=min(request.timeout, MAX_CONNECT_SECONDS)),
    )
    try:
        async with asyncio.timeout(request.timeout):
            response = await session.request(
                request.method,
                request.url,
                data=request.body,
                headers=request.headers,
                allow_redirects=False,
            )
        body = _Body(response, request.timeout)
        try:
            yield Reply(response.status, response.headers.get("content-type", ""), body.read)
        finally:
            body.timer.cancel()
            response.close()
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
        connecting = isinstance(
            error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
        )
        raise failure_of(error, connecting, isinstance(error, TimeoutError)) from error
    finally:
        with anyio.move_on_after(1, shield=True):
            await session.close()
