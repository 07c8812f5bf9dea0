"""HTTP to one engine. Every way in which it can break becomes an `EngineError`."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Final

import anyio

from unspool.chunks import EngineError, error_message
from unspool.engines.answers import Answers
from unspool.engines.http_clients import (
    Disconnected,
    Reply,
    Request,
    through_httpx,
)
from unspool.engines.upload import upload_of
from unspool.events import UsageError
from unspool.extras import needs_extra
from unspool.requests.chat_request import Json

_MAX_REPLY_BYTES: Final = 2**20
_MAX_LOOKUP_SECONDS: Final = 3
_NO_SUCH_PAGE: Final = (400, 403, 404, 405, 501)


class NotReady(EngineError):
    """The engine is down or busy, so the same question may be answered later."""


class Connection:
    def __init__(self, url: str, api_key: str | None, timeout: float, client: Any) -> None:
        with needs_extra("serve"):
            import httpx2

            from unspool.engines.aiohttp_client import through_aiohttp

        if not url.startswith(("http://", "https://")):
            shown = url.rpartition("@")[2]  # with no password
            raise UsageError(f"an engine's URL must begin with http:// or https://, not {shown!r}")
        self._url = url.rstrip("/").removesuffix("/v1")
        self._headers = {"content-type": "application/json"}
        if api_key and "@" not in url.split("/")[2]:  # a password in the URL takes the header
            self._headers["authorization"] = f"Bearer {api_key}"
        self._timeout = timeout
        self._client, self._through_aiohttp = client, through_aiohttp
        self._tls = httpx2.create_ssl_context()  # slow to make, so made once
        self.answers = Answers()

    @asynccontextmanager
    async def event_stream(self, path: str, body: Json) -> AsyncIterator[Reply]:
        """Post a request, and give the reply if it is a stream of events."""
        async with self._send("POST", path, await upload_of(body)) as reply:
            if reply.status != 200:
                said = error_message(await _read(reply))
                message = f"the engine refused the request ({reply.status}): {said}"
                raise EngineError(message, reply.status)
            if reply.content_type.partition(";")[0].strip().lower() != "text/event-stream":
                kind = f"its content type is {reply.content_type[:100]!r}"
                raise EngineError(f"the engine's reply is no event stream: {kind}")
            yield reply

    async def status_of(self, path: str) -> int:
        """The status with which the engine answers a GET. Raises `EngineError` if it gives none."""
        async with self._send("GET", path, None) as reply:
            return reply.status

    async def look_up(self, path: str) -> Any:
        """The JSON at a path, or None if there is none, as first found. May raise `NotReady`."""
        return await self.answers.get(path, lambda: self._get(path))

    async def _get(self, path: str) -> Any:
        with suppress(Disconnected), anyio.move_on_after(_MAX_LOOKUP_SECONDS):
            async with self._send("GET", path, None) as reply:
                if reply.status == 200:
                    return await _read(reply)
                if reply.status < 400 or reply.status in _NO_SUCH_PAGE:
                    return None
        raise NotReady(f"the engine gave no answer at {path}")

    def _send(
        self, method: str, path: str, upload: tuple[int, bytes | AsyncIterator[bytes]] | None
    ) -> AbstractAsyncContextManager[Reply]:
        size, body = upload or (0, None)
        headers = self._headers | ({"content-length": str(size)} if size else {})
        request = Request(method, self._url + path, headers, body, self._timeout, self._tls)
        if self._client is None and _under_asyncio():
            return self._through_aiohttp(request)
        return through_httpx(request, self._client)


def _under_asyncio() -> bool:
    try:
        return asyncio.current_task() is not None
    except RuntimeError:
        return False


async def _read(reply: Reply) -> Any:
    """A body as JSON, or else as text."""
    data = bytearray()
    while len(data) <= _MAX_REPLY_BYTES and (block := await reply.read()):
        data += block
    text = data.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
