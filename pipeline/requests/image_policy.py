"""Decides which of a request's images go to the engine, and what becomes of the others.

An image that cannot go is an error while its sender can still take it back. In the history it
becomes a note, since a client sends its history again with every turn.
"""

import re
from base64 import b64decode
from dataclasses import dataclass
from typing import Final

from msgspec.structs import replace

from unspool.events import RequestError, UsageError
from unspool.requests.chat_request import ChatRequest, ImagePart, TextPart
from unspool.requests.conversation import unanswered, with_content

MAX_IMAGES: Final = 20
MAX_IMAGE_BYTES: Final = 10 * 2**20

_DATA_URL: Final = re.compile(r"data:[\w.+/-]{0,100};base64,", re.ASCII)
_WEB_URL: Final = re.compile(r"https?://[!-~]{1,8000}")
_SIGNATURES: Final = {
    "png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "jpeg": re.compile(rb"\xff\xd8\xff"),
    "gif": re.compile(rb"GIF8[79]a"),
    "webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}


class ImageRefused(RequestError):
    """Claude Code drops an image from its history when the error begins with these words."""

    def __init__(self, image: ImagePart, reason: str) -> None:
        super().__init__(image.field, reason)
        origin = image.given.get("origin") or f"the {image.type} at {image.field}"
        self._message = f"Could not process image ({origin!s:.200}): {reason}."

    def __str__(self) -> str:
        return self._message


class _Unusable(Exception):
    """Its text is the reason."""


@dataclass(frozen=True)
class ImagePolicy:
    max_images: int = MAX_IMAGES
    max_image_bytes: int = MAX_IMAGE_BYTES
    allow_image_urls: bool = False

    def __post_init__(self) -> None:
        if self.max_images < 0 or self.max_image_bytes < 1:
            raise UsageError("max_images must be at least 0, and max_image_bytes at least 1")

    def admit(self, request: ChatRequest, obstacle: str | None = None) -> ChatRequest:
        """`request` with only images that may go. `obstacle` is a reason why none can."""
        if not self.max_images:
            obstacle = "this server takes no images"
        newest, room = unanswered(request), self.max_images
        conversation = list(request.conversation)
        for i, message in reversed(list(enumerate(conversation))):
            parts = list(message.content)
            for j, part in reversed(list(enumerate(parts))):
                if not isinstance(part, ImagePart):
                    continue
                try:
                    if obstacle is not None:
                        raise _Unusable(obstacle)
                    if message.role not in ("user", "tool"):
                        raise _Unusable("only a user's message or a tool's result can hold one")
                    if not room:
                        raise _Unusable(f"only the newest {self.max_images} images are shown")
                    url = self._checked(part.url)
                    given = {"type": "image_url", "image_url": {"url": url}}
                    parts[j] = ImagePart("image_url", part.field, given, url)
                    room -= 1
                except _Unusable as reason:
                    if i == newest:
                        raise ImageRefused(part, str(reason)) from None
                    parts[j] = TextPart(f"[Image omitted: {reason}.]")
            if tuple(parts) != message.content:
                conversation[i] = with_content(message, parts)
        return replace(request, conversation=tuple(conversation))

    def _checked(self, url: str | None) -> str:
        """The URL for the engine, which would read anything else as a path on its own disk."""
        if url and self.allow_image_urls and _WEB_URL.fullmatch(url):
            return url
        if not url or not (header := _DATA_URL.match(url)):
            also = " or an http(s) URL" if self.allow_image_urls else ""
            raise _Unusable(f"it must be given as a base64 data URL{also}")
        encoded = url[header.end() :].replace("\n", "").replace("\r", "")
        if len(encoded) * 3 // 4 - encoded[-2:].count("=") > self.max_image_bytes:
            raise _Unusable(f"it is larger than {self.max_image_bytes} bytes")
        try:
            data = b64decode(encoded, validate=True)
        except ValueError:
            raise _Unusable("its data is not valid base64") from None
        for kind, signature in _SIGNATURES.items():
            if signature.match(data):
                return f"data:image/{kind};base64,{encoded}"
        raise _Unusable("it is not a PNG, JPEG, GIF or WebP file")
