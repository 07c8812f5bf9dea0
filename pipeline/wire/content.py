"""Writes the text and images of another protocol as a chat body has them."""

from collections.abc import Collection
from typing import Any, Final

from unspool.events import RequestError
from unspool.requests.chat_request import Json
from unspool.requests.conversation import text_in
from unspool.requests.fields import decode

_CONTENT: Final[Any] = str | list[Any]


def read_content(
    content: Any, field: str, kinds: Collection[str] = ("text",), *, images: bool = False
) -> str | list[Json]:
    """Content as a chat body has it. `kinds` are the types that a part of text may have."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else decode(content, _CONTENT, field)
    parts = []
    for i, part in enumerate(content):
        at = f"{field}[{i}]"
        if (kind := decode(part, dict, at).get("type")) in kinds:
            parts.append({"type": "text", "text": text_in(part, at)})
        elif images and kind in ("image", "input_image"):
            parts.append(image_part(part, at))
        else:
            raise RequestError(f"{at}.type", f"is {kind!r:.40}; this server cannot take that here")
    return parts


def joined_content(
    content: Any, field: str, kinds: Collection[str] = ("text",), *, images: bool = False
) -> str | list[Json]:
    """As `read_content`, but one string unless it holds an image."""
    parts = read_content(content, field, kinds, images=images)
    if isinstance(parts, str) or any(part["type"] != "text" for part in parts):
        return parts
    return "".join(part["text"] for part in parts)


def image_part(part: Json, field: str) -> Json:
    """An image that names a stored file gets no URL."""
    url: Any
    match part:
        case {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}:
            url = f"data:{kind};base64,{data}"
        case {"type": "image", "source": {"url": url}}:
            pass
        case _:
            url = part.get("image_url")
    origin = f"the {part['type']} at {field}"
    return {"type": "image_url", "image_url": {"url": url}, "origin": origin}
