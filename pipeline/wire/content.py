"""Writes the content of another protocol as a chat body has them."""

from collections.abc import Collection
from typing import Any, Final

from unspool.events import RequestError
from unspool.requests.chat_request import FILE_PARTS, Json
from unspool.requests.conversation import joined_texts, text_in
from unspool.requests.fields import decode

_CONTENT: Final[Any] = str | list[Any]
MEDIA_BLOCKS: Final = ("image", "input_image", "search_result", *FILE_PARTS)


def read_content(
    content: Any, field: str, kinds: Collection[str] = ("text",), *, media: bool = False
) -> str | list[Json]:
    """Content as a chat body has it. `kinds` are the types that a part of text may have."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else decode(content, _CONTENT, field)
    parts: list[Json] = []
    for i, part in enumerate(content):
        at = f"{field}[{i}]"
        if (kind := decode(part, dict, at).get("type")) in kinds:
            before = [parts.pop()["text"]] if parts and parts[-1]["type"] == "text" else []
            parts.append({"type": "text", "text": joined_texts([*before, text_in(part, at)])})
        elif media and kind in MEDIA_BLOCKS:
            parts += media_parts(part, at)
        else:
            raise RequestError(f"{at}.type", f"is {kind!r:.40}; this server cannot take that here")
    return parts


def joined_content(
    content: Any, field: str, kinds: Collection[str] = ("text",), *, media: bool = False
) -> str | list[Json]:
    """As `read_content`, but one string if it is all text."""
    parts = read_content(content, field, kinds, media=media)
    if isinstance(parts, str) or any(part["type"] != "text" for part in parts):
        return parts
    return joined_texts(part["text"] for part in parts)


def media_parts(part: Json, field: str) -> list[Json]:
    """A document that is given as text is shown as text, after what is said about it."""
    match part:
        case {"type": "image" | "input_image"}:
            return [_image_part(part, field)]
        case {"type": "search_result", "content": content} | {
            "source": {"type": "text", "data": content} | {"type": "content", "content": content}
        }:
            about = (part.get(key) for key in ("title", "source", "context"))
            heading = [{"type": "text", "text": text} for text in about if isinstance(text, str)]
            body = read_content(content, f"{field}.content", media=True)
            return heading + ([{"type": "text", "text": body}] if isinstance(body, str) else body)
    return [{"type": part["type"]}]


def _image_part(part: Json, field: str) -> Json:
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
