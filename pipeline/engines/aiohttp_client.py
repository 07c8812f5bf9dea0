"""Requests through aiohttp, which costs less than httpx2 and needs asyncio."""

import asyncio
import atexit
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Final

import aiohttp
import anyio

from unspool.engines.http_clients import (
    ENDING_SECONDS,
    IDLE_SECONDS,
    MAX_CONNECT_SECONDS,
    MAX_KEPT,
    Reply,
    Request,
    failure_of,
)

_MAX_WATCH_SECONDS: Final = 5


class _Valve:
    """Resumes a connection only if it was paused.

    From 3.14 on, aiohttp resumes after each HTTP chunk that is read, which runs its parser on no
    data. An engine sends a chunk for each token, so that costs more than decoding the token.
    """

    def __init__(self, protocol: Any) -> None:
        self._pause, self._resume = protocol.pause_reading, protocol.resume_reading
        self._may_be_paused = True

    @classmethod
    def fit(cls, protocol: Any) -> None:
        with suppress(AttributeError):  # an aiohttp that is built otherwise works without it
            if not isinstance(protocol.resume_reading.__self__, cls):
                valve = cls(protocol)
                protocol.pause_reading, protocol.resume_reading = valve.pause, valve.resume

    def pause(self) -> None:
        self._may_be_paused = True
        self._pause()

    def resume(self, *args: Any, **options: Any) -> None:
        if self._may_be_paused:
            self._may_be_paused = False
            self._resume(*args, **options)


class _Body:
    """Reads aiohttp's stream, with a limit on silence. Its own sets a new timer for each read."""

    def __init__(self, response: Any, timeout: float) -> None:
        self._response, self._content, self._timeout = response, response.content, timeout
        self._is_waiting, self._received = False, 0
        self._heard = time.monotonic()
        self._timer: asyncio.TimerHandle
        self._watch()
        self._lost = None
        if response.connection is not None:
            _Valve.fit(response.connection.protocol)
            self._lost = response.connection.protocol.closed
        if self._lost is None:
            self._closed(None)
        else:
            self._lost.add_done_callback(self._closed)

    async def read(self) -> bytes:
        content, self._is_waiting = self._content, True
        try:
            block: bytes = await content.readany()
        except Exception as error:
            # aiohttp reports a break ahead of the bytes that came before it. They go first.
            content.set_exception(None)
            block = content.read_nowait()
            content.set_exception(error)
            if not block and not content.at_eof():
                raise
        self._is_waiting = False
        return block

    def close(self) -> None:
        """Hang up, unless the body has ended: aiohttp has then taken the connection back."""
        self._timer.cancel()
        self._response.close()
        if self._lost is not None:  # it may outlive many requests, and needs just one listener
            self._lost.remove_done_callback(self._closed)
            self._lost.remove_done_callback(_ignore)
            self._lost.add_done_callback(_ignore)

    def close_at_end(self, ending: set["_Body"]) -> None:
        """Give the body a moment to end, with neither a reader nor a task, among the `ending`."""

        def close() -> None:
            ending.discard(self)
            self.close()

        ending.add(self)
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(ENDING_SECONDS, close)
        self._content.on_eof(close)

    def _closed(self, closed: asyncio.Future[None] | None) -> None:
        """On broken chunked framing, aiohttp hangs up and leaves its reader waiting."""
        error = closed.exception() if closed and not closed.cancelled() else None
        if not self._content.is_eof() and self._content.exception() is None:
            self._content.set_exception(error or ConnectionError())

    def _watch(self) -> None:
        """It looks now and then, so that a read need not look at the clock."""
        now, received = time.monotonic(), self._content.total_bytes
        if received != self._received or not self._is_waiting:
            self._received, self._heard = received, now
        if now - self._heard < self._timeout:
            pause = min(self._timeout / 20, _MAX_WATCH_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(pause, self._watch)
        else:
            self._content.set_exception(TimeoutError())


def _ignore(lost: asyncio.Future[None]) -> None:
    """asyncio logs an error that nobody has looked at."""
    if not lost.cancelled():
        lost.exception()


class _Pool(aiohttp.TCPConnector):
    """An event loop's connections. So an engine belongs to no loop, and needs no closing."""

    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=IDLE_SECONDS, use_dns_cache=False)
        self.requests = 0  # that are open
        self.ending: set[_Body] = set()
        self.life = self._live()

    def forget(self, loop: asyncio.AbstractEventLoop) -> None:
        _POOLS.pop(loop, None)
        while self.ending:
            self.ending.pop().close()

    async def _live(self) -> AsyncGenerator[None, None]:
        """A loop that shuts down closes its async generators, and offers no other hook."""
        try:
            yield
        finally:
            self.forget(asyncio.get_running_loop())
            await self.close(abort_ssl=True)

    def __del__(self, *_: Any) -> None:
        """aiohttp would complain of a loop that was closed without being shut down."""


_POOLS: Final[dict[asyncio.AbstractEventLoop, _Pool]] = {}


@atexit.register
def _forget_loops(closed_only: bool = False) -> None:
    """For those that are run by hand, and never shut down."""
    for loop, pool in list(_POOLS.items()):
        if loop.is_closed() or not (closed_only or loop.is_running()):
            pool.forget(loop)


async def _pool() -> _Pool:
    loop = asyncio.get_running_loop()
    if loop not in _POOLS:
        _forget_loops(closed_only=True)
        _POOLS[loop] = _Pool()
        await anext(_POOLS[loop].life)
    return _POOLS[loop]


async def _note_reuse(session: object, context: Any, details: object) -> None:
    context.trace_request_ctx["reused"] = True


_TRACE: Final = aiohttp.TraceConfig()
_TRACE.on_connection_reuseconn.append(_note_reuse)


@asynccontextmanager
async def through_aiohttp(request: Request) -> AsyncIterator[Reply]:
    pool = await _pool()
    is_pooled = request.reuses and pool.requests + len(pool.ending) < MAX_KEPT
    session = aiohttp.ClientSession(
        connector=pool if is_pooled else aiohttp.TCPConnector(force_close=True),
        connector_owner=not is_pooled,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(connect=min(request.timeout, MAX_CONNECT_SECONDS)),
        trace_configs=[_TRACE],
    )
    notes, reply = {"reused": False}, None
    pool.requests += is_pooled
    try:
        async with asyncio.timeout(request.timeout):
            response = await session.request(
                request.method,
                request.url,
                data=request.body,
                headers=request.headers,
                allow_redirects=False,
                ssl=request.tls,
                trace_request_ctx=notes,
            )
        body = _Body(response, request.timeout)
        reply = Reply(response.status, response.headers.get("content-type", ""), body.read)
        try:
            yield reply
        finally:
            if reply.is_over and is_pooled:
                body.close_at_end(pool.ending)
            else:
                body.close()
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
        connecting = isinstance(
            error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
        )
        broke = isinstance(error, aiohttp.ClientConnectionError)
        stale = broke and reply is None and notes["reused"]
        raise failure_of(error, connecting, isinstance(error, TimeoutError), stale) from error
    finally:
        pool.requests -= is_pooled
        with anyio.move_on_after(1, shield=True):
            await session.close()
