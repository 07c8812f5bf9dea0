"""Takes one request from its arrival to its answer, within the gateway's bounds."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Final

import anyio.to_thread
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from unspool.engines import Engine
from unspool.gateway.capacity import SMALL_BYTES, Budget, GatewayLimits, Lanes
from unspool.gateway.exchange import Exchange
from unspool.gateway.failures import Refusal
from unspool.gateway.observer import Observer
from unspool.gateway.preparation import Prepared, Preparer
from unspool.gateway.response_writer import ResponseWriter
from unspool.wire.protocol import Protocol

NO_KEY: Final = "The API key is missing or wrong."
SEND_BODY: Final = "unspool.send_body"
"""In a scope, a shorter way for a stream's body than the endpoint's `send`."""
_SHORT_WAIT: Final = 0.25
"""Seconds. To look for a client costs nearly as much as to prepare a small request in vain."""


class Service:
    """What the endpoints of one gateway share."""

    def __init__(
        self,
        admits: Callable[[Request], bool],
        preparer: Preparer,
        observer: Observer,
        limits: GatewayLimits,
        engine: Engine | None,
    ) -> None:
        self.admits, self.preparer, self.observer, self.limits = admits, preparer, observer, limits
        self.known_window = lambda: engine._context_length if engine else None
        self.requests = Budget(limits.max_requests, "too many requests are open")
        self.lanes = Lanes(limits.queued_bytes)


@dataclass(frozen=True)
class Endpoint:
    """Plain ASGI, since Starlette's streaming response does not close its iterator."""

    service: Service
    protocol: Protocol
    counts: bool = False
    """It only counts the prompt's tokens."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self.service
        writer = ResponseWriter(send, service.limits.client_timeout, scope.get(SEND_BODY))
        exchange = Exchange(self.protocol, service.observer, service.limits, writer)
        with writer.client_stays:
            await self._serve(Request(scope, receive), exchange)
        service.observer.requests.labels(self.protocol.name, writer.status or 499).inc()

    async def _serve(self, request: Request, exchange: Exchange) -> None:
        with self.service.requests.share() as hold:
            try:
                if not self.service.admits(request):
                    raise Refusal(401, NO_KEY)
                hold(1)
                client_request, runs, streaming = await self._prepare(request)
                hold(len(runs))  # each choice is a request to the engine
                client_request.encoder.note_prompt(runs[0].prompt_tokens, self.service.known_window)
            except ClientDisconnect:
                pass
            except Exception as error:
                await exchange.refuse(error)
            else:
                if self.counts:
                    await exchange.count(runs)
                else:
                    await exchange.answer(client_request, runs, streaming, request.receive)

    async def _prepare(self, request: Request) -> Prepared:
        preparer = self.service.preparer
        data = await preparer.body_limit.read(request)
        arrived = time.monotonic()
        async with self.service.lanes.turn(len(data)):
            may_have_left = len(data) > SMALL_BYTES or time.monotonic() - arrived > _SHORT_WAIT
            if may_have_left and await request.is_disconnected():
                raise ClientDisconnect
            left = threading.Event()
            prepare = partial(preparer.prepare, self.protocol, data, left.is_set)
            if len(data) <= SMALL_BYTES:
                return await anyio.to_thread.run_sync(prepare)
            return await _while_watching(request, left, prepare)


async def _while_watching(
    request: Request, left: threading.Event, prepare: Callable[[], Prepared]
) -> Prepared:
    """Prepare in a thread, and set `left` if the client leaves meanwhile."""

    async def watch() -> None:
        if (await request.receive())["type"] == "http.disconnect":
            left.set()

    async with anyio.create_task_group() as group:
        group.start_soon(watch)
        try:
            return await anyio.to_thread.run_sync(prepare)
        except Exception as error:  # the group would wrap it
            failure = error
        finally:
            group.cancel_scope.cancel()
    raise ClientDisconnect if left.is_set() else failure
