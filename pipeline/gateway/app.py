"""The gateway's routes, and the guards in front of them."""

import hmac
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal

import anyio
import anyio.to_thread
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from unspool.engines import Engine, EngineError, find_engine
from unspool.engines.credentials import Secrets, checked_key
from unspool.gateway.backends import Backend, EngineBackend, ReplayBackend, Runs
from unspool.gateway.body_limit import BodyLimit
from unspool.gateway.capacity import GatewayLimits
from unspool.gateway.endpoint import NO_KEY, SEND_BODY, Endpoint, Service
from unspool.gateway.failures import Refusal, error_response, root_cause
from unspool.gateway.image_route import ImageRoute
from unspool.gateway.observer import Observer
from unspool.gateway.preparation import Defaults, Preparer
from unspool.gateway.recorder import Recorder
from unspool.model.loading import ModelSource, load
from unspool.model.served import SetupCheck, load_served
from unspool.model.stock_stages import stock_pipeline
from unspool.model.stream_setup import read_setup
from unspool.prompts.jinja import compile_template
from unspool.prompts.model_files import TemplateSource
from unspool.recordings import Recording
from unspool.recordings.recording import replay_model, replay_setup
from unspool.requests.image_policy import MAX_IMAGE_BYTES, MAX_IMAGES, ImagePolicy
from unspool.runtime.logs import host_logger
from unspool.stages.calls.outbox import CallMode
from unspool.stages.ids import random_id
from unspool.tokenizers.adapt import tokenizer_of
from unspool.wire.chat_reader import Chat
from unspool.wire.messages_reader import Messages
from unspool.wire.protocol import ClientRequest
from unspool.wire.responses_reader import Responses
from unspool.wire.sealing import Seal


def create_app(
    model: ModelSource | None,
    engine: Engine | Recording | str,
    *,
    tokenizer: Any = None,
    template: TemplateSource | None = None,
    after_reasoning: bool = False,
    calls: CallMode = "complete",
    reasoning_field: str = "reasoning",
    api_key: str | None = None,
    record: str | os.PathLike[str] | None = None,
    record_when: Literal["all", "abnormal"] = "all",
    record_max_bytes: int = 2**30,
    keep_alive: float = GatewayLimits.keep_alive,
    max_body_bytes: int = GatewayLimits.max_body_bytes,
    resample: int | None = None,
    effort: str | None = None,
    template_options: Mapping[str, Any] | None = None,
    max_images: int = MAX_IMAGES,
    max_image_bytes: int = MAX_IMAGE_BYTES,
    allow_image_urls: bool = False,
    max_requests: int = GatewayLimits.max_requests,
    client_timeout: float = GatewayLimits.client_timeout,
) -> Starlette:
    """The gateway as an ASGI app, to serve or to mount. docs/gateway.md describes the options.

    `engine` may be a URL, and `model` may be None, for the one that the engine serves or that wrote
    the recording. The engine is then asked, and this call waits until it is up.
    """
    if resample is None:
        resample = 0 if calls == "incremental" else GatewayLimits.resample
    limits = GatewayLimits(
        keep_alive=keep_alive,
        client_timeout=client_timeout,
        max_requests=max_requests,
        max_body_bytes=max_body_bytes,
        resample=resample,
    )
    if resample and calls == "incremental":
        calls = "complete"  # a call that the client has begun to see cannot be taken back
    api_key = checked_key(api_key, "the API key")
    Seal()  # a bad secret should not wait for a client
    defaults = Defaults(effort, template_options)
    image_policy = ImagePolicy(max_images, max_image_bytes, allow_image_urls)
    backend: Backend
    check = None
    if isinstance(engine, str):
        engine = find_engine(engine)
        model, tokenizer, template = load_served(engine, model, tokenizer, template), None, None
    if isinstance(engine, Recording):
        loaded = replay_model(engine, model, tokenizer, template)
        setup = replay_setup(engine, loaded, calls=calls, new_id=random_id)
        backend = ReplayBackend(engine, setup)
    else:
        if model is None:
            loaded = load_served(engine, None, tokenizer, template)
        else:
            loaded = load(model, tokenizer, template).with_files
        if loaded.files.tokenizer_error is not None:
            raise loaded.files.tokenizer_error
        setup = read_setup(loaded, calls=calls)
        if loaded.template is not None:
            compile_template(loaded.template.source)
        if loaded.vocabulary is not None:  # making its encoders later would stop every stream
            for controls in True, False:
                tokenizer_of(loaded.vocabulary).encode("a", controls=controls)
        images = ImageRoute(loaded, engine, image_policy)
        backend = EngineBackend(loaded, engine, after_reasoning, calls, images)
        check = SetupCheck(engine, loaded)
        backend = partial(_after, check, backend)
    stock_pipeline(setup)  # a mistake should not wait for a client
    live = None if isinstance(engine, Recording) else engine
    recorder = None if record is None else Recorder(Path(record), record_when, record_max_bytes)
    observer = Observer(recorder, (live._secrets if live else Secrets()).including(api_key))
    gateway = _Gateway(loaded.name, observer, api_key, int(time.time()))
    preparer = Preparer(loaded.name, backend, BodyLimit(limits), defaults, limits.render_timeout)
    service = Service(gateway.admits, preparer, observer, limits, live)
    stream_calls = calls == "incremental"
    protocols = Chat(reasoning_field, stream_calls), Responses(stream_calls), Messages(stream_calls)
    return _App(
        routes=[
            *(Route(p.path, Endpoint(service, p), methods=["POST"]) for p in protocols),
            Route(
                "/v1/messages/count_tokens",
                Endpoint(service, Messages(), counts=True),
                methods=["POST"],
            ),
            Route("/v1/models", gateway.models),
            Route("/v1/models/{id:path}", gateway.models),
            Route("/metrics", gateway.metrics),
            Route("/health", gateway.health),
            Route("/ready", Readiness(live, limits.ready_timeout, check).answer),
        ],
        exception_handlers={HTTPException: gateway.no_route},
    )


class _App(Starlette):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Starlette's own two layers watch only for a response's start, at a cost to each token.
        scope[SEND_BODY] = None if self.user_middleware else send
        await super().__call__(scope, receive, send)


def _after(check: SetupCheck, backend: Backend, request: ClientRequest) -> Runs:
    check()
    return backend(request)


@dataclass(frozen=True)
class _Gateway:
    model: str
    observer: Observer
    api_key: str | None
    created: int

    def admits(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        offered = request.headers.get("x-api-key", ""), token if scheme.lower() == "bearer" else ""
        key = self.api_key
        return not key or any(
            hmac.compare_digest(k.encode("latin-1"), key.encode()) for k in offered
        )

    def _refused(self, status: int, reason: str, **fields: object) -> None:
        """Log and count a refusal that no protocol's endpoint has seen."""
        self.observer.failed(Refusal(status, reason), **fields)
        self.observer.requests.labels("none", status).inc()

    def locked(self, request: Request, route: str) -> Response:
        self._refused(401, NO_KEY, route=route)
        return error_response(request, 401, NO_KEY)

    async def no_route(self, request: Request, error: Any) -> Response:
        reason = f"{error.detail}: {request.method} {request.scope['path']}"
        self._refused(error.status_code, reason)
        response = error_response(request, error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response

    async def health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def models(self, request: Request) -> Response:
        """In OpenAI's fields and Anthropic's. Any id is the served model, as in a request."""
        if not self.admits(request):
            return self.locked(request, "/v1/models")
        id = request.path_params.get("id") or self.model
        model = {"id": id, "object": "model", "created": self.created, "owned_by": "unspool"}
        created_at = datetime.fromtimestamp(self.created, UTC).isoformat()
        model |= {"type": "model", "display_name": self.model, "created_at": created_at}
        model["lifecycle"] = "active"
        listing = {"object": "list", "data": [model], "has_more": False}
        listing |= {"first_id": id, "last_id": id}
        return JSONResponse(model if request.path_params.get("id") else listing)

    async def metrics(self, request: Request) -> Response:
        if not self.admits(request):
            return self.locked(request, "/metrics")
        return Response(self.observer.metrics(), media_type=CONTENT_TYPE_LATEST)


class Readiness:
    """Tells whether the engine can take requests. It needs no key, so probes share one question."""

    def __init__(
        self, engine: Engine | None, timeout: float, check: SetupCheck | None = None
    ) -> None:
        self._engine, self._timeout, self._check = engine, timeout, check
        self._asking = anyio.Lock()
        self._answers, self._ready = 0, True

    async def answer(self, request: Request) -> Response:
        # Whoever holds the lock came earlier, so this deadline bounds the wait for it too.
        answers, deadline = self._answers, anyio.current_time() + self._timeout
        async with self._asking:
            if self._answers == answers:
                self._ready = await self._ask(deadline)
                self._answers += 1
        if self._ready:
            return JSONResponse({"status": "ok"})
        return JSONResponse({"status": "the engine is not ready"}, 503)

    async def _ask(self, deadline: float) -> bool:
        try:
            with anyio.CancelScope(deadline=deadline):
                if self._engine is not None:
                    await self._engine._check_ready()
                if self._check is not None:
                    await anyio.to_thread.run_sync(self._check, abandon_on_cancel=True)
                return True
            raise EngineError(f"the engine did not answer in {self._timeout} seconds")
        except EngineError as error:
            if (logger := host_logger()) is not None:
                logger.warning("engine not ready", cause=str(error), **root_cause(error))
            return False
