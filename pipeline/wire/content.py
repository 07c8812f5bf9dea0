"""Writes the text, images, tools and calls of another protocol as a chat body has them."""

from collections.abc import Collection
from typing import Any

from unspool.events import RequestError
from unspool.requests.chat_request import Json
from unspool.requests.fields import expect


def text_parts(content: Any, field: str, kinds: Collection[str] = ("text",)) -> str | list[Json]:
    """Content as a chat body has it, where only text may stand."""
    if isinstance(expect(content, (str, list), field), str):
        return str(content)
    parts = []
    for i, part in enumerate(content):
        kind = expect(part, dict, f"{field}[{i}]").get("type")
        if kind not in kinds:
            raise RequestError(
                f"{field}[{i}].type", f"is {kind!r:.40}; this server cannot take that here"
            )
        text = part.get("refusal" if kind == "refusal" else "text")
        parts.append({"type": "text", "text": expect(text, str, f"{field}[{i}].text")})
    return parts


def function_tool(tool: Json, parameters: str) -> Json:
    """A flat tool as a chat body has it, with no field that the client left out."""
    names = {
        "name": "name",
        "description": "description",
        parameters: "parameters",
        "strict": "strict",
    }
    function = {new: tool[old] for old, new in names.items() if tool.get(old) is not None}
    return {"type": "function", "function": function}


def function_call(id: Any, name: Any, arguments: Any) -> Json:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def text_of(content: Any, field: str, kinds: Collection[str] = ("text",)) -> str:
    parts = text_parts(content, field, kinds)
    return parts if isinstance(parts, str) else "".join(part["text"] for part in parts)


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
