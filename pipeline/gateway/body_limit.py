"""Bounds a request's body. Images count apart: agents send all their screenshots each turn."""

from dataclasses import dataclass
from typing import Final

from starlette.requests import Request

from unspool.gateway.failures import Refusal
from unspool.requests.chat_request import Json

_WITH_IMAGES: Final = 8
"""How many times larger than the limit its images may make a body."""


@dataclass(frozen=True)
class BodyLimit:
    limit: int

    async def read(self, request: Request) -> bytearray:
        declared, allowed = request.headers.get("content-length", ""), self.limit
        if declared.isdecimal() and int(declared) > self.limit * _WITH_IMAGES:
            raise self._too_large()
        data = bytearray()
        async for block in request.stream():
            data += block
            if len(data) > allowed == self.limit and b"base64" in data:
                allowed *= _WITH_IMAGES
            if len(data) > allowed:
                raise self._too_large()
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
