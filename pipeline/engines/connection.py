"""HTTP to one engine. Every way in which it can break becomes an `EngineError`."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, nullcontext, suppress
from typing import Any, Final

import anyio

from unspool.events import UsageError
from unspool.recordings.chunks import EngineError, error_message
from unspool.requests.chat_request import Json
from unspool.runtime.extras import needs_extra
from unspool.wire.encoder import to_json

_MAX_REPLY_BYTES: Final = 2**20
_MAX_EVENT_BYTES: Final = 64 * 2**20
_MAX_LOOKUP_SECONDS: Final = 3
_NOT_READY: Final = (429, 502, 503, 504)


class NotReady(EngineError):
    """The engine is down or busy, so the same question may be answered later."""


class Connection:
    def __init__(self, url: str, api_key: str | None, timeout: float, client: Any) -> None:
        with needs_extra("serve"):
            import httpx2

        if not url.startswith(("http://", "https://")):
            raise UsageError(f"an engine's URL must begin with http:// or https://, not {url!r}")
        self._url = url.rstrip("/").removesuffix("/v1")
        self._headers = {"content-type": "application/json"}
        if api_key:
            self._headers["authorization"] = f"Bearer {api_key}"
        self._timeout = httpx2.Timeout(timeout, connect=min(timeout, 10))
        self._client = client
        self._tls = httpx2.create_ssl_context()  # slow to make, so made once

    async def events(self, path: str, body: Json) -> AsyncGenerator[str, None]:
        """Post a request, and give the data of each server-sent event before `[DONE]`."""
        import httpx2

        with _as_engine_errors():
            async with self._send("POST", path, to_json(body)) as response:
                if (status := response.status_code) != 200:
                    said = error_message(await _read(response))
                    message = f"the engine refused the request ({status}): {said:.1000}"
                    raise EngineError(message, status)
                events: Any = aiter(httpx2.EventSource(response, max_event_size=_MAX_EVENT_BYTES))
                async with aclosing(events):
                    async for event in events:
                        if event.data == "[DONE]":
                            break
                        if event.data:
                            yield event.data

    async def look_up(self, path: str) -> Any:
        """The JSON at a path, or None if the engine has none to give. May raise `NotReady`."""
        import httpx2

        try:
            with anyio.move_on_after(_MAX_LOOKUP_SECONDS):
                async with self._send("GET", path, None) as response:
                    if response.status_code in _NOT_READY:
                        raise NotReady("the engine is not ready", response.status_code)
                    return await _read(response) if response.status_code == 200 else None
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise NotReady("the engine cannot be reached") from error
        except httpx2.HTTPError:
            pass
        return None

    @asynccontextmanager
    async def _send(self, method: str, path: str, content: bytes | None) -> AsyncIterator[Any]:
        """A client for each request: a shared pool looks at all its connections for each one."""
        import httpx2

        async with (
            httpx2.AsyncClient(verify=self._tls, trust_env=False)
            if self._client is None
            else nullcontext(self._client)
        ) as client:
            request = client.build_request(
                method,
                self._url + path,
                content=content,
                headers=self._headers,
                timeout=self._timeout,
            )
            async with aclosing(await client.send(request, stream=True)) as response:
                yield response


class Disconnected(EngineError):
    """The connection stalled or broke, which is harmless once the finish reason has come."""


@contextmanager
def _as_engine_errors() -> Iterator[None]:
    import httpx2

    try:
        yield
    except httpx2.TimeoutException as error:
        raise Disconnected(f"the engine stalled ({type(error).__name__})", 504) from error
    except httpx2.HTTPError as error:
        cause = str(error) or type(error).__name__
        raise Disconnected(f"the connection to the engine failed: {cause}") from error


async def _read(response: Any) -> Any:
    """A body as JSON, or else as text."""
    data = b""
    async with aclosing(response.aiter_bytes()) as blocks:
        async for block in blocks:
            if len(data := data + block) > _MAX_REPLY_BYTES:
                break
    text = data.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
