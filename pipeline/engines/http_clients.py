"""What a request to an engine is and how it fails, whichever HTTP client sends it."""

import os
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Final, NamedTuple

from unspool.chunks import EngineError

MAX_CONNECT_SECONDS: Final = 10
MAX_KEPT: Final = 256
"""Connections that an event loop keeps for reuse. Any others serve one request."""
IDLE_SECONDS: Final = 2
"""How long a connection may wait for its next request. Engines close theirs after five."""
ENDING_SECONDS: Final = 1
"""How long the end of a body may take to follow its last event, before we hang up."""


class Disconnected(EngineError):
    """The connection stalled or broke, which is harmless once the finish reason has come."""


class Stale(Disconnected):
    """A connection that had served an earlier request broke before any reply."""


class Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | AsyncIterator[bytes] | None
    timeout: float
    tls: ssl.SSLContext
    reuses: bool
    """It may go over the connection of an earlier request."""


@dataclass(slots=True)
class Reply:
    status: int
    content_type: str
    read: Callable[[], Awaitable[bytes]]
    """Gives what has arrived of the body, and nothing at its end."""
    is_over: bool = False
    """Set by a reader that has had the last event. The body may then end in the background, which
    saves its connection. Otherwise, to leave a body unread is to hang up."""


def failure_of(error: Exception, connecting: bool, timed_out: bool, stale: bool) -> Disconnected:
    if timed_out:
        return Disconnected(
            f"the engine stalled ({'ConnectTimeout' if connecting else 'ReadTimeout'})", 504
        )
    kind = Stale if stale else Disconnected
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
