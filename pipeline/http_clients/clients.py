"""The two clients. They clean in `send`, above the transports, so mounts and proxies all count."""

import os
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Final, TypeVar

import httpx2
from msgspec.structs import replace

from unspool.events import UsageError
from unspool.hosted.request_setup import hosted_model, hosted_setup, local_model, with_reasoning
from unspool.http_clients.choice_cleaner import Plan
from unspool.http_clients.completions import StreamCleaner, clean_whole, error_body
from unspool.http_clients.exact_json import loads
from unspool.model.loading import ModelSource
from unspool.recordings.provider_files import ProviderFile
from unspool.requests.chat_request import Json
from unspool.runtime.closing import close_all
from unspool.runtime.compose import Pipeline
from unspool.runtime.push import AwaitingParser
from unspool.runtime.runner import Stage
from unspool.wire.outcomes import TurnFailed

T = TypeVar("T")

_DEFAULTS: Final[dict[str, Any]] = {
    "timeout": httpx2.Timeout(600, connect=5),
    "limits": httpx2.Limits(max_connections=1000, max_keepalive_connections=100),
    "follow_redirects": True,
}
"""Those of the client that the OpenAI SDK makes for itself."""
_OF_THE_OLD_BYTES: Final = ("content-encoding", "content-length", "content-md5", "content-digest")
_AWAITED: Final = "a stage awaited something other than its upstream: use async_http_client"


class Cleanup:
    """What a client does with each chat completion."""

    def __init__(
        self,
        model: ModelSource | None,
        stages: Iterable[Stage],
        record: str | os.PathLike[str] | None,
        starts_in_reasoning: bool,
    ) -> None:
        self._starts_in_reasoning = starts_in_reasoning
        self._model = None if model is None else local_model(model)
        self._stages = Pipeline(*([stages] if callable(stages) else stages)).stages
        self._folder = None if record is None else Path(record).absolute()
        if self._folder is not None:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)

    def begin(self, request: httpx2.Request, response: httpx2.Response, may_await: bool) -> "_Body":
        asked = _fields(request)
        kind = response.headers.get("content-type", "").lower()
        is_stream = "event-stream" in kind or (asked.get("stream") is True and "json" not in kind)
        model = self._model or hosted_model(str(asked.get("model")))
        if self._starts_in_reasoning:
            model = with_reasoning(model)
        setup = hosted_setup(model, *map(asked.get, ("tools", "tool_choice", "messages")))
        setup = replace(setup, keeps_given_calls=True, taken_ids=_call_ids(asked.get("messages")))
        if self._starts_in_reasoning:
            setup = replace(setup, opening="reasoning")
        file = None
        if self._folder is not None:
            file = ProviderFile(self._folder)
            setup = file.begin(setup, model, is_whole=not is_stream)
        start = partial(AwaitingParser, self._stages, None if may_await else _AWAITED)
        choices = asked["n"] if isinstance(asked.get("n"), int) else 1
        plan = Plan(setup, start if self._stages else None, choices)
        return _Body(response, plan, is_stream, file)


class CleaningClient(httpx2.Client):
    def __init__(self, cleanup: Cleanup, **options: Any) -> None:
        super().__init__(**_DEFAULTS | options)
        self._cleanup = cleanup

    def send(
        self, request: httpx2.Request, *, stream: bool = False, **options: Any
    ) -> httpx2.Response:
        if not _is_chat(request):
            return super().send(request, stream=stream, **options)
        response = super().send(request, stream=True, **options)
        try:
            if response.is_success:
                body = self._cleanup.begin(request, response, may_await=False)
                response = body.streamed() if body.is_stream else _now(body.whole(response.read()))
            if not stream:
                response.read()
        except BaseException:
            response.close()
            raise
        return response


class AsyncCleaningClient(httpx2.AsyncClient):
    def __init__(self, cleanup: Cleanup, **options: Any) -> None:
        super().__init__(**_DEFAULTS | options)
        self._cleanup = cleanup

    async def send(
        self, request: httpx2.Request, *, stream: bool = False, **options: Any
    ) -> httpx2.Response:
        if not _is_chat(request):
            return await super().send(request, stream=stream, **options)
        response = await super().send(request, stream=True, **options)
        try:
            if response.is_success:
                body = self._cleanup.begin(request, response, may_await=True)
                if body.is_stream:
                    response = body.streamed()
                else:
                    response = await body.whole(await response.aread())
            if not stream:
                await response.aread()
        except BaseException:
            await close_all([response])
            raise
        return response


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """The cleaned body of a provider's response. Closing it closes that response."""

    def __init__(
        self, given: httpx2.Response, plan: Plan, is_stream: bool, file: ProviderFile | None
    ) -> None:
        self._file = file
        self._given, self._plan, self.is_stream = given, plan, is_stream
        self._cleaner = StreamCleaner(plan)

    @property
    def elapsed(self) -> Any:
        """`Response.elapsed` asks its stream."""
        return getattr(self._given.stream, "elapsed", None)

    async def whole(self, data: bytes) -> httpx2.Response:
        if self._file is not None:
            self._file.write_whole(data)
        try:
            cleaned = await clean_whole(data, self._plan)
        except TurnFailed as failure:
            response = self._response(502, content=error_body(failure))
            response.extensions.pop("reason_phrase", None)
        else:
            if cleaned is data:
                return self._given
            response = self._response(self._given.status_code, content=cleaned)
        finally:
            if self._file is not None:
                self._file.close()
        with suppress(RuntimeError):
            response.elapsed = self._given.elapsed
        return response

    def streamed(self) -> httpx2.Response:
        return self._response(self._given.status_code, stream=self)

    def _response(self, status: int, **body: Any) -> httpx2.Response:
        given = self._given
        headers = [h for h in given.headers.raw if h[0].decode().lower() not in _OF_THE_OLD_BYTES]
        return httpx2.Response(
            status,
            headers=headers,
            request=given.request,
            extensions=given.extensions,
            history=given.history,
            default_encoding=given.default_encoding,
            **body,
        )

    def _is_plain(self) -> bool:
        """Whether the provider's bytes need no decoding, so that a layer of httpx can be saved."""
        return "content-encoding" not in self._given.headers and not self._given.is_closed

    def __iter__(self) -> Iterator[bytes]:
        cleaner = self._cleaner
        source: Any = self._given.stream if self._is_plain() else self._given.iter_bytes()
        blocks = iter(source)
        while not cleaner.ended:
            try:
                block = next(blocks)
            except StopIteration:
                yield _now(cleaner.end())
                return
            except Exception:
                yield _now(cleaner.release(failed=True))
                raise
            if self._file is not None:
                self._file.write(block)
            yield cleaner.feed(block)
            while cleaner.unread:
                yield _now(cleaner.go_on())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        cleaner = self._cleaner
        source: Any = self._given.stream if self._is_plain() else self._given.aiter_bytes()
        async with aclosing(aiter(source)) as blocks:
            while not cleaner.ended:
                try:
                    block = await blocks.__anext__()
                except StopAsyncIteration:
                    yield await cleaner.end()
                    return
                except Exception:
                    yield await cleaner.release(failed=True)
                    raise
                if self._file is not None:
                    self._file.write(block)
                yield cleaner.feed(block)
                while cleaner.unread:
                    yield await cleaner.go_on()

    def close(self) -> None:
        try:
            self._given.close()
        finally:
            self._cleaner.close()
            if self._file is not None:
                self._file.close()

    async def aclose(self) -> None:
        await close_all([self._file, self._cleaner, self._given])


def _now(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that never pauses, with no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise UsageError(_AWAITED)


def _is_chat(request: httpx2.Request) -> bool:
    return request.method == "POST" and request.url.path.rstrip("/").endswith("/chat/completions")


def _fields(request: httpx2.Request) -> Json:
    """Nothing, if its body was streamed or is no JSON object."""
    with suppress(httpx2.RequestNotRead):
        if isinstance(fields := loads(request.content), dict):
            return fields
    return {}


def _call_ids(messages: Any) -> frozenset[str]:
    """Those of the calls that the conversation has answered."""
    known = [m for m in messages if isinstance(m, dict)] if isinstance(messages, list) else []
    return frozenset(id for m in known if isinstance(id := m.get("tool_call_id"), str))
