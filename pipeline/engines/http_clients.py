"""One request through aiohttp, which costs less, or httpx2, which also runs under trio."""

import asyncio
import io
import os
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, nullcontext
from typing import Any, Final, NamedTuple

import anyio

from unspool.recordings.chunks import EngineError

_MAX_CONNECT_SECONDS: Final = 10


class Disconnected(EngineError):
    """The connection stalled or broke, which is harmless once the finish reason has come."""


class Unreachable(Disconnected):
    """No connection could be made."""


class Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None
    timeout: float
    tls: ssl.SSLContext


class Reply(NamedTuple):
    status: int
    content_type: str
    read: Callable[[], Awaitable[bytes]]
    """Gives what has arrived of the body, and nothing at its end."""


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
    import aiohttp

    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=request.tls, force_close=True),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(connect=min(request.timeout, _MAX_CONNECT_SECONDS)),
    )
    try:
        with anyio.fail_after(request.timeout):
            response = await session.request(
                request.method,
                request.url,
                data=None if request.body is None else io.BytesIO(request.body),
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
        raise _failure(error, connecting, isinstance(error, TimeoutError)) from error
    finally:
        with anyio.move_on_after(1, shield=True):
            await session.close()


@asynccontextmanager
async def through_httpx(request: Request, own_client: Any) -> AsyncIterator[Reply]:
    """A client for each request: a shared pool looks at all its connections for each one."""
    import httpx2

    connect = min(request.timeout, _MAX_CONNECT_SECONDS)
    try:
        async with (
            httpx2.AsyncClient(verify=request.tls, trust_env=False)
            if own_client is None
            else nullcontext(own_client)
        ) as client:
            built = client.build_request(
                request.method,
                request.url,
                content=request.body,
                headers=request.headers,
                timeout=httpx2.Timeout(request.timeout, connect=connect),
            )
            async with aclosing(await client.send(built, stream=True)) as response:
                blocks: Any = response.aiter_bytes()
                async with aclosing(blocks):
                    kind = response.headers.get("content-type", "")
                    yield Reply(response.status_code, kind, lambda: anext(blocks, b""))
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
        connecting = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
        raise _failure(error, connecting, isinstance(error, httpx2.TimeoutException)) from error


def _failure(error: Exception, connecting: bool, timed_out: bool) -> Disconnected:
    kind = Unreachable if connecting else Disconnected
    if timed_out:
        return kind(
            f"the engine stalled ({'ConnectTimeout' if connecting else 'ReadTimeout'})", 504
        )
    return kind(f"the connection to the engine failed: {_cause(error)}")


def _cause(error: BaseException) -> str:
    """Never the error's own text, which may hold an address, a URL or a header."""
    link: BaseException | None = error
    for _ in range(10):
        if isinstance(link, ssl.SSLCertVerificationError):
            return "its certificate is not trusted"
        if isinstance(link, ssl.SSLError):
            return "TLS failed"
        if isinstance(link, socket.gaierror):
            return "its host name cannot be resolved"
        if link is None:
            break
        deeper = link.exceptions[0] if isinstance(link, BaseExceptionGroup) else link.__cause__
        if deeper is None and isinstance(link, OSError) and link.errno:
            return os.strerror(link.errno).lower()
        link = deeper or link.__context__
    name = type(error).__name__
    if isinstance(error, ValueError) or name in ("InvalidURL", "LocalProtocolError"):
        return f"its URL or its key cannot be sent over HTTP ({name})"
    return f"its reply was cut short or is not HTTP ({name})"
