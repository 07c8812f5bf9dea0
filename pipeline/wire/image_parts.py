"""Reads content that may hold images, from the Responses and Messages protocols."""

from collections.abc import Collection
from typing import Any

from unspool.requests.chat_request import Json
from unspool.requests.fields import expect
from unspool.wire.content import text_parts


def mixed_content(content: Any, field: str, kinds: Collection[str] = ("text",)) -> str | list[Json]:
    """Text and images as a chat body has them."""
    if not isinstance(content, list):
        return text_parts(content, field, kinds)
    # An empty text stands in for each image, so that an error still names the right index.
    blank = {"type": next(iter(kinds)), "text": ""}
    images = [image_part(part, f"{field}[{i}]") for i, part in enumerate(content)]
    texts = text_parts(
        [blank if m else p for m, p in zip(images, content, strict=True)], field, kinds
    )
    assert isinstance(texts, list)
    return [image or text for image, text in zip(images, texts, strict=True)]


def result_content(
    content: Any, field: str, kinds: Collection[str] = ("text",)
) -> str | list[Json]:
    """What a tool returned. It is one string unless it holds an image."""
    parts = mixed_content(content, field, kinds)
    if isinstance(parts, str) or any(part["type"] != "text" for part in parts):
        return parts
    return "".join(part["text"] for part in parts)


def image_part(part: Any, field: str) -> Json | None:
    """None if `part` is no image. One that names a stored file gets no URL."""
    match expect(part, dict, field):
        case {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}:
            url = f"data:{kind};base64,{data}"
        case {"type": "image", "source": {"url": url}}:
            pass
        case {"type": "image" | "input_image"}:
            url = part.get("image_url")
        case _:
            return None
    origin = f"the {part['type']} at {field}"
    return {"type": "image_url", "image_url": {"url": url}, "origin": origin}
