"""Requests through httpx2, for trio and for a caller's own client."""

import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, Final

import anyio
import httpx2
from anyio.lowlevel import RunVar

from unspool.engines.http_clients import (
    ENDING_SECONDS,
    IDLE_SECONDS,
    MAX_CONNECT_SECONDS,
    MAX_KEPT,
    Reply,
    Request,
    failure_of,
)
from unspool.runtime.closing import close_all
from unspool.runtime.event_loops import event_loop

_FAILURES: Final = (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError)
_IDLE: Final = RunVar[dict[httpx2.AsyncClient, tuple[ssl.SSLContext, anyio.Event]]]("idle clients")
"""Each with its engine's TLS settings, and the event that says that it has been taken.

A client has one connection, since a shared pool looks at all of its own for each request.
"""


@asynccontextmanager
async def through_httpx(request: Request, own_client: Any) -> AsyncIterator[Reply]:
    steps: list[str] = []

    async def note(step: str, details: object) -> None:
        steps.append(step)

    reply = None
    try:
        async with AsyncExitStack() as stack:
            client = own_client or _take_client(request)
            links = [] if own_client else [client]
            stack.push_async_callback(close_all, links)
            connect = min(request.timeout, MAX_CONNECT_SECONDS)
            built = client.build_request(
                request.method,
                request.url,
                content=request.body,
                headers=request.headers,
                timeout=httpx2.Timeout(request.timeout, connect=connect),
                extensions={"trace": note},
            )
            response = await client.send(built, stream=True)
            blocks = response.aiter_bytes()
            links += response, blocks
            kind = response.headers.get("content-type", "")
            reply = Reply(response.status_code, kind, lambda: anext(blocks, b""))
            yield reply
            if reply.is_over or response.is_closed:
                *_, start_task = event_loop()
                spare = None if own_client else client
                start_task(partial(_finish, reply, links.copy(), spare, request.tls))
                links.clear()
    except _FAILURES as error:
        connecting = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
        stale = reply is None and bool(steps) and not steps[0].startswith("connection.")
        timed_out = isinstance(error, httpx2.TimeoutException)
        raise failure_of(error, connecting, timed_out, stale) from error


def _take_client(request: Request) -> httpx2.AsyncClient:
    idle = _IDLE.get({}) if request.reuses else {}
    for client, (tls, taken) in reversed(idle.items()):
        if tls is request.tls:
            del idle[client]
            taken.set()
            return client
    limits = httpx2.Limits(max_keepalive_connections=1, keepalive_expiry=IDLE_SECONDS)
    return httpx2.AsyncClient(verify=request.tls, trust_env=False, limits=limits)


async def _finish(
    reply: Reply, links: list[Any], spare: httpx2.AsyncClient | None, tls: ssl.SSLContext
) -> None:
    """Read to the body's end, and offer the `spare` client for a while. Then close the `links`."""
    with suppress(*_FAILURES):
        try:
            with anyio.fail_after(ENDING_SECONDS):
                while await reply.read():
                    pass
            _IDLE.set(idle := _IDLE.get({}))
            if spare is not None and len(idle) < MAX_KEPT:
                idle[spare] = tls, (taken := anyio.Event())
                try:
                    with anyio.move_on_after(IDLE_SECONDS):
                        await taken.wait()
                finally:
                    if taken.is_set():
                        links.remove(spare)
                    else:
                        del idle[spare]
        finally:
            await close_all(links)
