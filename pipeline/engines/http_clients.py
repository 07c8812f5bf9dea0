"""What a request to an engine is and how it fails, and one through httpx2, which trio can run."""

import os
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, nullcontext
from typing import Any, Final, NamedTuple

from unspool.chunks import EngineError

MAX_CONNECT_SECONDS: Final = 10


class Disconnected(EngineError):
    """The connection stalled or broke, which is harmless once the finish reason has come."""


class Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | AsyncIterator[bytes] | None
    timeout: float
    tls: ssl.SSLContext


class Reply(NamedTuple):
    status: int
    content_type: str
    read: Callable[[], Awaitable[bytes]]
    """Gives what has arrived of the body, and nothing at its end."""


@asynccontextmanager
async def through_httpx(request: Request, own_client: Any) -> AsyncIterator[Reply]:
    """A client for each request: a shared pool looks at all its connections for each one."""
    import httpx2

    connect = min(request.timeout, MAX_CONNECT_SECONDS)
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
        raise failure_of(error, connecting, isinstance(error, httpx2.TimeoutException)) from error


def failure_of(error: Exception, connecting: bool, timed_out: bool) -> Disconnected:
    if timed_out:
        return Disconnected(
            f"the engine stalled ({'ConnectTimeout' if connecting else 'ReadTimeout'})", 504
        )
    return Disconnected(f"the connection to the engine failed: {_cause(error)}")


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
