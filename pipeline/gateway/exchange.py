"""Answers one request, streamed or whole, for as long as its client stays."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel
from starlette.types import Receive

from unspool.continuing.attempts import Attempts
from unspool.engines.event_stream import Burst
from unspool.events import Frame, Logprobs, MessageBuilder
from unspool.gateway.backends import Runs
from unspool.gateway.capacity import GatewayLimits
from unspool.gateway.failures import Description
from unspool.gateway.observer import Deliver, Observer
from unspool.gateway.response_writer import ResponseWriter
from unspool.requests.chat_request import Json
from unspool.runtime.inlet import Source
from unspool.wire import TurnFailed
from unspool.wire.offer import Callees
from unspool.wire.protocol import ClientRequest, Protocol


class Exchange:
    def __init__(
        self, protocol: Protocol, observer: Observer, limits: GatewayLimits, writer: ResponseWriter
    ) -> None:
        self._protocol, self._observer = protocol, observer
        self._limits, self._writer = limits, writer

    async def answer(
        self, request: ClientRequest, runs: Runs, streaming: bool, receive: Receive
    ) -> None:
        writer, encoder = self._writer, request.encoder
        try:
            await (self._stream if streaming else self._whole)(request, runs, receive)
        except Exception as error:
            if writer.status is None and not writer.unsent:
                await self.refuse(error, request)
            else:
                status, message, _, code = self._failed(error, request)
                failure = encoder.fail(message, code or "engine_error", status)
                await writer.write(encoder.sse(failure), last=True)

    async def count(self, runs: Runs) -> None:
        await self._writer.json(200, {"input_tokens": runs[0].prompt_tokens})

    async def refuse(self, error: Exception, request: ClientRequest | None = None) -> None:
        description = self._failed(error, request)
        await self._writer.json(description[0], self._protocol.error(*description))

    def _failed(self, error: Exception, request: ClientRequest | None) -> Description:
        known = {} if request is None else {"response_id": request.encoder.id}
        return self._observer.failed(
            error, request and request.chat, protocol=self._protocol.name, **known
        )

    async def _stream(self, request: ClientRequest, runs: Runs, receive: Receive) -> None:
        encoder, writer = request.encoder, self._writer
        burst = Burst(writer.flush)

        def deliverer(choice: int) -> Deliver:
            def deliver(frame: Frame) -> Awaitable[None] | None:
                if data := encoder.feed_sse(frame, choice):
                    writer.unsent.append(data)
                if encoder.ended:
                    raise TurnFailed("The client will be sent an error, and reads no more.")
                return writer.flush() if data and not burst.under_way else None

            return deliver

        watch = partial(writer.watch, self._limits.keep_alive, lambda: encoder.keep_alive)
        await self._run_all(request, runs, deliverer, receive, watch, burst)
        await writer.write(encoder.finish_sse(), last=True)

    async def _whole(self, request: ClientRequest, runs: Runs, receive: Receive) -> None:
        builders = [MessageBuilder() for _ in runs]
        logprobs: list[list[Json]] = [[] for _ in runs]

        def deliver(choice: int, frame: Frame) -> None:
            builders[choice].add(frame)
            if type(frame[0]) is Logprobs:
                logprobs[choice] += frame[0].entries

        await self._run_all(request, runs, lambda choice: partial(deliver, choice), receive)
        messages = [builder.message() for builder in builders]
        await self._writer.json(200, self._protocol.respond(request.encoder, messages, logprobs))

    async def _run_all(
        self,
        request: ClientRequest,
        runs: Runs,
        deliverer: Callable[[int], Deliver],
        receive: Receive,
        meanwhile: Callable[[], Coroutine[Any, Any, None]] | None = None,
        burst: Burst | None = None,
    ) -> None:
        """Run the choices side by side, until all have ended, one fails or the client leaves."""
        failures: list[Exception] = []
        running, fits = len(runs), Callees(request.callees or {}).fits

        async def run(choice: int) -> None:
            """One choice, with further attempts if its calls fail."""
            nonlocal running
            id = request.encoder.id + (f"-{choice}" if choice else "")
            pipeline, deliver = runs[choice].pipeline, deliverer(choice)
            source: Source | None
            try:
                source, writer = runs[choice].start(burst)
                attempts = None if writer is None else Attempts(writer, self._limits.resample, fits)
                while source is not None:
                    await self._observer.run(pipeline, source, id, deliver, attempts)
                    source = await attempts.another() if attempts else None
            except Exception as error:
                failures.append(error)
            running -= 1
            if failures or not running:
                group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            for choice in range(len(runs)):
                group.start_soon(run, choice)
            if meanwhile is not None:  # last, so that a refused option can still have its status
                group.start_soon(meanwhile)
            while (await receive())["type"] != "http.disconnect":
                pass
            self._writer.client_stays.cancel()
        await anyio.lowlevel.checkpoint_if_cancelled()  # the client may be lost
        if failures and not request.encoder.ended:
            raise failures[0]
