"""Writes the text, tools and calls of another protocol as a chat body has them."""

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
