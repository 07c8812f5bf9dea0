"""Where templates look for reasoning and for tools, and which fields of a tool they count on."""

import json
from collections.abc import Collection
from typing import Any, Final

from unspool.prompts.history import joined
from unspool.prompts.own_text import concatenated, own
from unspool.requests.chat_request import Json

FIELDS: Final = ("reasoning_content", "reasoning", "thinking", "tool_plan", "thought")
IN_CONTENT: Final = ("chunks", "blocks")
INLINE: Final = "inline"
THINK_TAGS: Final = ("<think>", "</think>")
TOOL_PLACES: Final = ("tools", "xml_tools", "bare functions", "system field", "system text")
OPTIONAL_FIELDS: Final = ("description", "parameters", "properties", "required", "key description")

_INTRODUCTION: Final = "You can call these tools. Each is described in JSON:"


def with_reasoning(message: Json, reasoning: str, place: str | None) -> Json:
    """`message` with `reasoning` at `place`, which is a field's name or a shape of content."""
    content = message["content"]
    if place == "blocks" and isinstance(content, str):
        # Such a template wants all of the assistant's messages in one shape.
        texts = {"thoughts": reasoning, "response": content}
        blocks = [{"type": kind, "text": text} for kind, text in texts.items() if text]
        return message | {"content": {"blocks": blocks}}
    if not reasoning or place is None:
        return message
    if place in FIELDS:
        return message | {place: reasoning}
    if place == INLINE and isinstance(content, str):
        opener, closer = map(own, THINK_TAGS)
        return message | {
            "content": concatenated((opener, f"\n{reasoning}\n", closer, "\n\n", content))
        }
    if place == INLINE:
        return message
    return message | {"content": [{"type": "thinking", "thinking": reasoning}, *as_parts(content)]}


def as_parts(content: str | list[Json] | None) -> list[Json]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def all_as_parts(messages: list[Json]) -> list[Json]:
    return [
        m | {"content": as_parts(m["content"])} if isinstance(m["content"], str) else m
        for m in messages
    ]


def with_tools(messages: list[Json], tools: list[Json], place: str) -> tuple[list[Json], Json]:
    """The messages and the variables that have `tools` at `place`."""
    functions = [tool.get("function", tool) for tool in tools]
    if place == "bare functions":
        return messages, {"tools": functions}
    if place not in ("system field", "system text"):
        return messages, {"tools": tools, place: tools}
    if not messages or messages[0]["role"] != "system":
        messages = [{"role": "system", "content": ""}, *messages]
    system, *rest = messages
    if place == "system field":
        return [system | {"tools": json.dumps(functions, ensure_ascii=False)}, *rest], {}
    lines = [_INTRODUCTION, *(json.dumps(function, ensure_ascii=False) for function in functions)]
    content = joined(system["content"], "\n".join(lines))
    return [system | {"content": content}, *rest], {"tools": tools}


def completed(tool: Json, fields: Collection[str]) -> Json:
    """`tool` with an empty value for each of `fields` that it lacks."""
    if not fields or "name" not in (given := tool.get("function", tool)):
        return tool
    function = {key: value for key, value in given.items() if value is not None}
    if "description" in fields:
        function.setdefault("description", "")
    if "parameters" in fields:
        function.setdefault("parameters", {"type": "object", "properties": {}})
    if isinstance(schema := function.get("parameters"), dict):
        schema = function["parameters"] = dict(schema)
        if "properties" in fields:
            schema.setdefault("properties", {})
        if "required" in fields:
            schema.setdefault("required", [])
        if "key description" in fields and isinstance(keys := schema.get("properties"), dict):
            schema["properties"] = {key: _described(value) for key, value in keys.items()}
    return tool | {"function": function}


def _described(schema: Any) -> Any:
    if isinstance(schema, dict):
        return schema | {"description": schema.get("description") or ""}
    return schema


def without(tool: Json, field: str) -> Json:
    """Takes one of the optional fields out of a trial's tool."""
    function = tool["function"]
    schema = function["parameters"]
    if field == "key description":
        del schema["properties"]["key"]["description"]
    else:
        del (function if field in function else schema)[field]
    return tool
