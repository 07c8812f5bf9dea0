"""The gateway's routes, and the guards in front of them."""

import hmac
import json
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Final, Literal, NoReturn

import anyio.to_thread
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from unspool.engines import Engine
from unspool.engines.credentials import Secrets, checked_key
from unspool.events import RequestError, UsageError
from unspool.formats import Format
from unspool.gateway.backends import Backend, EngineBackend, ReplayBackend, Runs
from unspool.gateway.body_limit import BodyLimit
from unspool.gateway.chat_api import Chat
from unspool.gateway.defaults import Defaults
from unspool.gateway.exchange import Exchange
from unspool.gateway.failures import Refusal
from unspool.gateway.image_route import ImageRoute
from unspool.gateway.messages_api import Messages
from unspool.gateway.observer import Observer
from unspool.gateway.protocol import Ask, Protocol
from unspool.gateway.readiness import Readiness
from unspool.gateway.recorder import Recorder
from unspool.gateway.responses_api import Responses
from unspool.prompts.jinja import compile_template
from unspool.prompts.templates import TemplateSource
from unspool.recordings import Recording
from unspool.recordings.recording import replay_model, replay_setup
from unspool.requests.chat_request import Json
from unspool.requests.fields import expect, plain_copy
from unspool.requests.image_policy import MAX_IMAGE_BYTES, MAX_IMAGES, ImagePolicy
from unspool.runtime.resolved_model import resolve
from unspool.runtime.stock_stages import stock_stages
from unspool.runtime.stream_setup import read_setup
from unspool.stages.calls.outbox import CallMode
from unspool.stages.ids import random_id

_MAX_RESAMPLES: Final = 8
_INLINE_BYTES: Final = 32_768
"""A larger request is rendered and tokenized in a thread, so that open streams do not wait."""


def create_app(
    model: str | Format | None,
    engine: Engine | Recording,
    *,
    tokenizer: Any = None,
    template: TemplateSource | None = None,
    after_reasoning: bool = False,
    calls: CallMode = "incremental",
    reasoning_field: str = "reasoning",
    api_key: str | None = None,
    record: str | os.PathLike[str] | None = None,
    record_when: Literal["all", "abnormal"] = "all",
    record_max_bytes: int = 2**30,
    keep_alive: float = 10,
    max_body_bytes: int = 16 * 2**20,
    resample: int = 0,
    effort: str | None = None,
    template_options: Mapping[str, Any] | None = None,
    max_images: int = MAX_IMAGES,
    max_image_bytes: int = MAX_IMAGE_BYTES,
    allow_image_urls: bool = False,
) -> Starlette:
    """The gateway as an ASGI app, to serve or to mount. docs/gateway.md describes the options.

    In front of a recording, `model` may be None, which stands for the one that wrote it.
    """
    if not keep_alive > 0:
        raise UsageError(f"keep_alive must be a positive number of seconds, not {keep_alive}")
    if not 0 <= resample <= _MAX_RESAMPLES:
        raise UsageError(f"resample must be from 0 to {_MAX_RESAMPLES}, not {resample}")
    if resample and calls == "incremental":
        calls = "complete"  # a call that the client has begun to see cannot be taken back
    api_key = checked_key(api_key, "the API key")
    defaults = Defaults(effort, template_options)
    image_policy = ImagePolicy(max_images, max_image_bytes, allow_image_urls)
    backend: Backend
    if isinstance(engine, Recording):
        resolved = replay_model(
            engine, model, engine.vocabulary if tokenizer is None else tokenizer, template
        )
        setup = replay_setup(engine, resolved, calls=calls, new_id=random_id)
        backend = ReplayBackend(engine, setup)
    elif model is None:
        raise UsageError("give the model: only a recording names its own")
    else:
        resolved = resolve(model, tokenizer=tokenizer, template=template)
        setup = read_setup(resolved, calls=calls)
        if resolved.template is not None:
            compile_template(resolved.template.source)
        images = ImageRoute(resolved, engine, image_policy)
        backend = EngineBackend(resolved, engine, after_reasoning, calls, images)
    stock_stages(setup)  # a mistake should not wait for a client
    live = None if isinstance(engine, Recording) else engine
    recorder = None if record is None else Recorder(Path(record), record_when, record_max_bytes)
    observer = Observer(recorder, (live._secrets if live else Secrets()).including(api_key))
    gateway = _Gateway(
        resolved.name,
        backend,
        observer,
        api_key,
        keep_alive,
        BodyLimit(max_body_bytes),
        int(time.time()),
        resample,
        defaults,
    )
    protocols = Chat(reasoning_field), Responses(), Messages()
    return Starlette(
        routes=[
            *(Route(p.path, _Endpoint(gateway, p), methods=["POST"]) for p in protocols),
            Route(
                "/v1/messages/count_tokens",
                _Endpoint(gateway, Messages(), counts=True),
                methods=["POST"],
            ),
            Route("/v1/models", gateway.models),
            Route("/v1/models/{id:path}", gateway.models),
            Route("/metrics", gateway.metrics),
            Route("/health", gateway.health),
            Route("/ready", Readiness(live).answer),
        ],
        exception_handlers={HTTPException: gateway.no_route},
    )


@dataclass(frozen=True)
class _Gateway:
    model: str
    backend: Backend
    observer: Observer
    api_key: str | None
    keep_alive: float
    body_limit: BodyLimit
    created: int
    resample: int
    defaults: Defaults

    def admits(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        offered = request.headers.get("x-api-key", ""), token if scheme.lower() == "bearer" else ""
        key = self.api_key
        return not key or any(
            hmac.compare_digest(k.encode("latin-1"), key.encode()) for k in offered
        )

    def locked(self, route: str) -> Response:
        self.observer.failed(Refusal(401, _NO_KEY), route=route)
        return _LOCKED

    async def no_route(self, request: Request, error: Any) -> Response:
        reason = f"{error.detail}: {request.method} {request.scope['path']}"
        self.observer.failed(Refusal(error.status_code, reason))
        return PlainTextResponse(error.detail, error.status_code, error.headers)

    async def health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def models(self, request: Request) -> Response:
        """In OpenAI's fields and Anthropic's. Any id is the served model, as in a request."""
        if not self.admits(request):
            return self.locked("/v1/models")
        id = request.path_params.get("id") or self.model
        model = {"id": id, "object": "model", "created": self.created, "owned_by": "unspool"}
        created_at = datetime.fromtimestamp(self.created, UTC).isoformat()
        model |= {"type": "model", "display_name": self.model, "created_at": created_at}
        listing = {"object": "list", "data": [model], "has_more": False}
        return JSONResponse(model if request.path_params.get("id") else listing)

    async def metrics(self, request: Request) -> Response:
        if not self.admits(request):
            return self.locked("/metrics")
        return Response(self.observer.metrics(), media_type=CONTENT_TYPE_LATEST)


_NO_KEY: Final = "The API key is missing or wrong."
_LOCKED: Final = JSONResponse(Responses().error(401, _NO_KEY, None, None), 401)


@dataclass(frozen=True)
class _Endpoint:
    """Plain ASGI, since Starlette's streaming response does not close its iterator."""

    gateway: _Gateway
    protocol: Protocol
    counts: bool = False
    """It only counts the prompt's tokens."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gateway = self.gateway
        exchange = Exchange(
            self.protocol, gateway.observer, gateway.keep_alive, gateway.resample, send
        )
        try:
            data = await self._receive(Request(scope, receive))
            if len(data) > _INLINE_BYTES:
                prepared = await anyio.to_thread.run_sync(self._prepare, data)
            else:
                prepared = self._prepare(data)
        except ClientDisconnect:
            pass
        except Exception as error:
            await exchange.refuse(error)
        else:
            await (
                exchange.count(prepared[1]) if self.counts else exchange.answer(*prepared, receive)
            )
        gateway.observer.requests.labels(self.protocol.name, exchange.status or 499).inc()

    async def _receive(self, request: Request) -> bytearray:
        if not self.gateway.admits(request):
            raise Refusal(401, _NO_KEY)
        return await self.gateway.body_limit.read(request)

    def _prepare(self, data: bytearray) -> tuple[Ask, Runs, bool]:
        try:
            decoded = json.loads(data, parse_constant=_no_constant)
        except RecursionError:
            raise RequestError("request", "nests too deeply") from None
        except ValueError as error:
            raise RequestError("request", f"must be JSON: {error}") from None
        body: Json = expect(plain_copy(decoded, "request"), dict, "request")
        ask = self.protocol.read(body, self.gateway.model)
        self.gateway.body_limit.check(len(data), ask.chat)
        ask = replace(ask, chat=self.gateway.defaults.filled_in(ask.chat))
        return ask, self.gateway.backend(ask), expect(body.get("stream"), bool, "stream", False)


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")
