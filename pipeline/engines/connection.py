"""HTTP to one engine. Every way in which it can break becomes an `EngineError`."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Final

import anyio
import anyio.from_thread

from unspool.chunks import EngineError, error_message
from unspool.engines.answers import Answers
from unspool.engines.http_clients import Disconnected, Reply, Request, Stale
from unspool.engines.upload import Upload, upload_of
from unspool.events import UsageError
from unspool.extras import needs_extra
from unspool.requests.chat_request import Json

_MAX_REPLY_BYTES: Final = 2**20
_MAX_ANSWER_BYTES: Final = 2**27
"""Enough for a whole vocabulary, or for the ids of the longest prompt."""
_MAX_LOOKUP_SECONDS: Final = 3
_CROSSING_SECONDS: Final = 1
"""A request that crosses the closing of an idle connection fails within a round trip. One that
fails later may have been running, and is not sent again."""
_NO_SUCH_PAGE: Final = (400, 403, 404, 405, 501)


class NotReady(EngineError):
    """The engine is down or busy, so the same question may be answered later."""


class Connection:
    def __init__(self, url: str, api_key: str | None, timeout: float, client: Any) -> None:
        with needs_extra("serve"):
            import httpx2

            from unspool.engines.aiohttp_client import through_aiohttp
            from unspool.engines.httpx_client import through_httpx

        if not url.startswith(("http://", "https://")):
            shown = url.rpartition("@")[2]  # with no password
            raise UsageError(f"an engine's URL must begin with http:// or https://, not {shown!r}")
        self._url = url.rstrip("/").removesuffix("/v1")
        self._headers = {"content-type": "application/json"}
        if api_key and "@" not in url.split("/")[2]:  # a password in the URL takes the header
            self._headers["authorization"] = f"Bearer {api_key}"
        self._timeout = timeout
        self._client = client
        self._through_aiohttp, self._through_httpx = through_aiohttp, through_httpx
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

    def ask(self, path: str, body: Json | None = None) -> Json:
        """GET a JSON object, or POST for one, and block. It is empty if there is no such page."""
        try:
            anyio.from_thread.run_sync(int)
        except RuntimeError:  # no event loop started this thread, and one may be running in it
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(anyio.run, self._ask, path, body, True).result()
        return anyio.from_thread.run(self._ask, path, body, False)

    async def _ask(self, path: str, body: Json | None, loop_ends: bool) -> Json:
        method, upload = ("GET", None) if body is None else ("POST", await upload_of(body))
        patience, cause = self._timeout if body else _MAX_LOOKUP_SECONDS, "it is silent"
        try:
            with anyio.move_on_after(patience):
                async with self._send(method, path, upload, closes=loop_ends) as reply:
                    found, status = await _read(reply, _MAX_ANSWER_BYTES), reply.status
                if status == 401:
                    problem = "the engine's key is wrong or missing (401): give --upstream-key"
                    raise EngineError(problem, status)
                if status < 400 or status in _NO_SUCH_PAGE:
                    return found if status == 200 and isinstance(found, dict) else {}
                cause = f"its status is {status}"
        except Disconnected as error:
            cause = str(error)
        raise NotReady(f"the engine gave no answer at {path}: {cause}", 503)

    @asynccontextmanager
    async def _send(
        self, method: str, path: str, upload: Upload | None, closes: bool = False
    ) -> AsyncIterator[Reply]:
        headers = self._headers | ({"content-length": str(upload.size)} if upload else {})
        if closes:  # or the caller's client would keep a connection of a loop that has ended
            headers["connection"] = "close"
        async with AsyncExitStack() as stack:

            async def attempt(reuses: bool) -> Reply:
                url, body = self._url + path, upload.content() if upload else None
                request = Request(method, url, headers, body, self._timeout, self._tls, reuses)
                if self._client is None and _under_asyncio():
                    return await stack.enter_async_context(self._through_aiohttp(request))
                return await stack.enter_async_context(self._through_httpx(request, self._client))

            began = time.monotonic()
            try:
                reply = await attempt(reuses=True)
            except Stale:
                if time.monotonic() - began > _CROSSING_SECONDS:
                    raise
                reply = await attempt(reuses=False)
            yield reply


def _under_asyncio() -> bool:
    try:
        return asyncio.current_task() is not None
    except RuntimeError:
        return False


async def _read(reply: Reply, limit: int = _MAX_REPLY_BYTES) -> Any:
    """A body as JSON, or else as text."""
    data = bytearray()
    while len(data) <= limit and (block := await reply.read()):
        data += block
    text = data.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
