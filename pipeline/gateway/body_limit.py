"""Bounds a request's body. Images count apart: agents send all their screenshots each turn."""

from collections.abc import Callable
from typing import Final

import anyio
from starlette.requests import Request

from unspool.gateway.capacity import SMALL_BYTES, Budget, GatewayLimits
from unspool.gateway.failures import Refusal
from unspool.requests.chat_request import Json

_WITH_IMAGES: Final = 8
"""How many times larger than the limit its images may make a body."""
_SLOWEST: Final = 8 * 2**10
"""Bytes a second. Without a least rate, a trickle would hold its place for ever."""


class BodyLimit:
    def __init__(self, limits: GatewayLimits) -> None:
        self.limit, self._timeout = limits.max_body_bytes, limits.client_timeout
        self._arriving = Budget(limits.arriving_bytes, "too many large requests are arriving")

    async def read(self, request: Request) -> bytearray:
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > self.limit * _WITH_IMAGES:
            raise self._too_large()
        with self._arriving.share() as hold, anyio.move_on_after(self._timeout) as patience:
            return await self._read(request, hold, patience)
        raise Refusal(408, "The request's body stopped arriving, or came too slowly.")

    async def _read(
        self, request: Request, hold: Callable[[int], None], patience: anyio.CancelScope
    ) -> bytearray:
        data, allowed = bytearray(), self.limit
        async for block in request.stream():
            data += block
            if len(data) > allowed == self.limit and b"base64" in data:
                allowed *= _WITH_IMAGES
            if len(data) > allowed:
                raise self._too_large()
            if len(data) > SMALL_BYTES:
                hold(len(data))
            earned = patience.deadline + len(block) / _SLOWEST
            patience.deadline = min(earned, anyio.current_time() + self._timeout)
        return data

    def check(self, size: int, chat: Json) -> None:
        """Refuse a body of `size` bytes that is too large even without the images in `chat`."""
        if size > self.limit and size - _image_bytes(chat.get("messages")) > self.limit:
            raise self._too_large()

    def _too_large(self) -> Refusal:
        limits = f"{self.limit} bytes, or {self.limit * _WITH_IMAGES} with its images"
        return Refusal(413, f"The request's body must be at most {limits}.")


def _image_bytes(value: object) -> int:
    match value:
        case list():
            return sum(map(_image_bytes, value))
        case {"role": _, "content": content}:
            return _image_bytes(content)
        case {"type": "image_url", "image_url": str(url) | {"url": str(url)}}:
            return len(url)
    return 0
