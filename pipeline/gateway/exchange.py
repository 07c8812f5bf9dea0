"""Answers one request, streamed or whole, for as long as its client stays."""

import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel
from starlette.types import Receive, Send

from unspool.engines.bursts import Burst, current_burst
from unspool.events import Frame, Logprobs, MessageBuilder
from unspool.gateway.backends import Run, Runs
from unspool.gateway.capacity import prepare_again
from unspool.gateway.failures import Description
from unspool.gateway.observer import Observer
from unspool.gateway.protocol import ClientRequest, Protocol
from unspool.gateway.resampling import Attempts
from unspool.requests.chat_request import Json
from unspool.wire import ChatEncoder, TurnFailed
from unspool.wire.encoder import to_json

_EVENT_STREAM = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class Exchange:
    """The headers wait for the first output or keep-alive, so an early failure gets its status."""

    def __init__(
        self, protocol: Protocol, observer: Observer, keep_alive: float, retries: int, send: Send
    ) -> None:
        self._retries = retries
        self._protocol, self._observer, self._keep_alive, self._send = (
            protocol,
            observer,
            keep_alive,
            send,
        )
        self._unsent: list[bytes] = []
        self._writing = False
        self._written: anyio.Event | None = None  # made only when a second writer has to wait
        self._last_write = time.monotonic()
        self._client_stays = anyio.CancelScope()
        self.status: int | None = None

    async def answer(
        self, request: ClientRequest, runs: Runs, streaming: bool, receive: Receive
    ) -> None:
        async with anyio.create_task_group() as group:
            self._client_stays = group.cancel_scope
            group.start_soon(_until_the_client_leaves, receive, group.cancel_scope)
            try:
                await (self._stream(request, runs) if streaming else self._whole(request, runs))
            except Exception as error:
                if self.status is None and not self._unsent:
                    await self.refuse(error, request)
                else:
                    _, message, _, code = self._failed(error, request)
                    await self._write(
                        request.encoder.sse(request.encoder.fail(message, code or "engine_error")),
                        last=True,
                    )
            group.cancel_scope.cancel()

    async def count(self, runs: Runs) -> None:
        await self._json(200, {"input_tokens": runs[0].prompt_tokens})

    async def refuse(self, error: Exception, request: ClientRequest | None = None) -> None:
        description = self._failed(error, request)
        await self._json(description[0], self._protocol.error(*description))

    def _failed(self, error: Exception, request: ClientRequest | None) -> Description:
        known = {} if request is None else {"response_id": request.encoder.id}
        return self._observer.failed(
            error, request and request.chat, protocol=self._protocol.name, **known
        )

    async def _stream(self, request: ClientRequest, runs: Runs) -> None:
        encoder, burst = request.encoder, Burst(self._flush)
        chat = encoder if isinstance(encoder, ChatEncoder) else None

        async def deliver(choice: int, frame: Frame) -> None:
            if data := chat.feed_sse(frame, choice) if chat else encoder.feed_sse(frame):
                self._unsent.append(data)
                if not burst.under_way:
                    await self._flush()
            if encoder.ended:
                raise TurnFailed("The client has been sent an error, and reads no more.")

        async def keep_alive() -> None:
            while True:
                due = self._last_write + self._keep_alive
                await anyio.sleep(max(due - time.monotonic(), 0))
                # A keep-alive that is numbered and then not sent would leave a gap.
                await anyio.lowlevel.checkpoint_if_cancelled()
                if self._last_write + self._keep_alive == due:
                    await self._write(encoder.sse(encoder.start()) + encoder.keep_alive)

        before = current_burst.set(burst)
        try:
            await self._run_all(request, runs, deliver, keep_alive)
        finally:
            current_burst.reset(before)
        await self._write(encoder.finish_sse(), last=True)

    async def _whole(self, request: ClientRequest, runs: Runs) -> None:
        builders = [MessageBuilder() for _ in runs]
        logprobs: list[list[Json]] = [[] for _ in runs]

        async def deliver(choice: int, frame: Frame) -> None:
            builders[choice].add(frame)
            if type(frame[0]) is Logprobs:
                logprobs[choice] += frame[0].entries

        await self._run_all(request, runs, deliver, anyio.sleep_forever)
        messages = [builder.message() for builder in builders]
        await self._json(200, self._protocol.respond(request.encoder, messages, logprobs))

    async def _run_all(
        self,
        request: ClientRequest,
        runs: Runs,
        deliver: Callable[[int, Frame], Awaitable[None]],
        meanwhile: Callable[[], Coroutine[Any, Any, None]],
    ) -> None:
        """Run the choices side by side. The first that fails stops the rest."""
        failures: list[Exception] = []
        running = len(runs)

        async def run(choice: int) -> None:
            nonlocal running
            id = request.encoder.id + (f"-{choice}" if choice else "")
            try:
                await self._run_one(request, runs[choice], id, partial(deliver, choice))
            except Exception as error:
                failures.append(error)
            running -= 1
            if failures or not running:
                group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(meanwhile)
            for choice in range(len(runs)):
                group.start_soon(run, choice)
        if failures and not request.encoder.ended:
            raise failures[0]

    async def _run_one(
        self, request: ClientRequest, run: Run, id: str, deliver: Callable[[Frame], Awaitable[None]]
    ) -> None:
        if run.again is None or not self._retries:
            return await self._observer.run(run.pipeline, run.source, id, deliver)
        attempts, again = Attempts(self._retries, request.callees or {}), run.again

        async def pass_on(frame: Frame) -> None:
            if frame := attempts.passed_on(frame):
                await deliver(frame)

        for number in range(self._retries + 1):
            if number:
                run = await prepare_again(partial(again, number))
            label = f"{id}-retry{number}" if number else id
            await self._observer.run(run.pipeline, run.source, label, pass_on)
            if attempts.failures == number:
                break

    async def _write(self, data: bytes, last: bool = False) -> None:
        self._unsent.append(data)
        await self._flush(last)

    async def _flush(self, last: bool = False) -> None:
        """Send all that is unsent as one write, after any write that is under way."""
        while self._writing:
            self._written = self._written or anyio.Event()
            await self._written.wait()
        if not self._unsent:
            return
        self._writing = True
        try:
            if self.status is None:
                self.status = 200
                await self._send(
                    {"type": "http.response.start", "status": 200, "headers": _EVENT_STREAM}
                )
            data, self._unsent = b"".join(self._unsent), []
            await self._send({"type": "http.response.body", "body": data, "more_body": not last})
        except OSError:  # from ASGI 2.4 on, this is how a server says that the client has left
            self._client_stays.cancel()
        finally:
            self._writing, self._last_write = False, time.monotonic()
            if self._written is not None:
                self._written.set()
                self._written = None

    async def _json(self, status: int, body: Json) -> None:
        self.status, data = status, to_json(body)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(data))]
        with suppress(OSError):
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
            await self._send({"type": "http.response.body", "body": data})


async def _until_the_client_leaves(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
