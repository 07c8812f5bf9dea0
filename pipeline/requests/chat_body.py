"""Reads an OpenAI chat body, once."""

import re
from collections.abc import Mapping
from typing import Any, Final

from unspool.events import RequestError
from unspool.requests.chat_request import ChatRequest, Effort, Json, ToolChoice
from unspool.requests.fields import expect, one_of, plain_copy
from unspool.requests.tools import declared_function, read_choice

_ROLES: Final = ("system", "developer", "user", "assistant", "tool")
_SWITCHES: Final = ("thinking", "enable_thinking")
_EFFORTS: Final = ("thinking_effort", "reasoning_effort")
_KWARGS: Final = "chat_template_kwargs"
IMAGE_PARTS: Final = ("image", "image_url")
MEDIA_PARTS: Final = (*IMAGE_PARTS, "video", "video_url")

_dynamic_name = re.compile(r"[A-Za-z_][\w.-]{0,255}", re.ASCII).fullmatch


def read_request(request: Mapping[str, Any]) -> ChatRequest:
    """Validate a copy of `request`. Fields that concern only sampling are not looked at."""
    body = expect(plain_copy(request, "request"), dict, "request")
    messages = expect(body.get("messages"), list, "messages")
    if not messages:
        raise RequestError("messages", "must hold at least one message")
    tools = expect(body.get("tools"), list, "tools", [])
    functions: dict[str, Json] = {}
    _declare(tools, "tools", functions)
    dynamic: list[Json] = []
    for i, message in enumerate(messages):
        _read_message(message, f"messages[{i}]")
        if message.get("tools"):
            _declare(message["tools"], f"messages[{i}].tools", functions, dynamic=True)
            dynamic += message["tools"]
    for legacy, field in (("functions", "tools"), ("function_call", "tool_choice")):
        if body.get(legacy):
            raise RequestError(legacy, f"is not supported: use {field}")

    options = expect(body.get(_KWARGS), dict, _KWARGS, {})
    thinking, effort = _read_thinking(body, options)
    if isinstance(body.get("thinking"), dict) and body["thinking"].get("keep") == "all":
        options.setdefault("preserve_thinking", True)
    kind, schema = _read_response_format(body.get("response_format"))
    return ChatRequest(
        messages=messages,
        tools=tools,
        dynamic_tools=dynamic,
        functions=functions,
        tool_choice=_checked(read_choice(body.get("tool_choice")), functions),
        parallel_tool_calls=expect(
            body.get("parallel_tool_calls"), bool, "parallel_tool_calls", True
        ),
        thinking=thinking,
        effort=effort,
        response_format=kind,
        response_schema=schema,
        template_options={k: v for k, v in options.items() if k not in (*_SWITCHES, *_EFFORTS)},
    )


def _read_message(message: Any, field: str) -> None:
    role = one_of(expect(message, dict, field).get("role"), _ROLES, f"{field}.role")
    if message.get("partial"):
        raise RequestError(
            f"{field}.partial", "is not supported: no prompt here has a prefill mode"
        )
    if role == "developer":
        message["role"] = "system"
    for name in ("name", "reasoning", "reasoning_content", "tool_call_id", "tool"):
        expect(message.get(name), str, f"{field}.{name}", None)
    content = expect(message.get("content"), (str, list), f"{field}.content", None)
    for i, part in enumerate(content if isinstance(content, list) else ()):
        if isinstance(part, str):
            content[i] = {"type": "text", "text": part}
        elif expect(part, dict, f"{field}.content[{i}]").get("type") not in MEDIA_PARTS:
            text = part.get("refusal") if part.get("type") == "refusal" else part.get("text")
            content[i] = {"type": "text", "text": expect(text, str, f"{field}.content[{i}].text")}
    if expect(message.get("tools"), list, f"{field}.tools", None) and (
        message["role"] != "system" or content
    ):
        raise RequestError(f"{field}.tools", "is allowed only in a system message with no content")
    calls = expect(message.get("tool_calls"), list, f"{field}.tool_calls", [])
    if calls and role != "assistant":
        raise RequestError(f"{field}.tool_calls", "is allowed only in an assistant message")
    for i, call in enumerate(calls):
        at = f"{field}.tool_calls[{i}]"
        expect(expect(call, dict, at).get("id"), str, f"{at}.id", None)
        function = expect(call.get("function"), dict, f"{at}.function")
        if not expect(function.get("name"), str, f"{at}.function.name"):
            raise RequestError(f"{at}.function.name", "must not be empty")
        expect(function.get("arguments"), (str, dict), f"{at}.function.arguments", None)


def _declare(
    tools: list[Any], field: str, functions: dict[str, Json], dynamic: bool = False
) -> None:
    for i, tool in enumerate(tools):
        function = declared_function(tool, f"{field}[{i}]")
        if function is None:
            continue
        at, name = f"{field}[{i}].function", function["name"]
        if name in functions:
            raise RequestError(f"{at}.name", f"must be unique, and {name!r} is declared twice")
        if dynamic and not _dynamic_name(name):
            raise RequestError(f"{at}.name", 'must be a word, and may hold "-" and "."')
        for key, kind in (("description", str), ("parameters", dict), ("strict", bool)):
            expect(function.get(key), kind, f"{at}.{key}", None)
        functions[name] = function


def _checked(choice: ToolChoice, functions: dict[str, Json]) -> ToolChoice:
    for name in choice.names or ():
        if name not in functions:
            declared = ", ".join(functions) or "none"
            raise RequestError("tool_choice", f"names {name!r}; the declared tools are: {declared}")
    if choice.mode in ("required", "named") and not (functions and choice.names != ()):
        raise RequestError("tool_choice", 'requires a call, so it needs tools; or use "auto"')
    return choice


def _read_thinking(body: Json, options: Json) -> tuple[bool | None, Effort | None]:
    """The first value that is present wins, and `chat_template_kwargs` comes first."""
    switches = [(options.get(name), f"{_KWARGS}.{name}") for name in _SWITCHES]
    switches += [(body.get(name), name) for name in _SWITCHES]
    efforts = [
        (place.get(name), prefix + name)
        for name in _EFFORTS
        for place, prefix in ((options, f"{_KWARGS}."), (body, ""))
    ]
    if isinstance(settings := body.get("thinking"), dict):  # Moonshot's spelling
        kind = one_of(settings.get("type", "enabled"), ("enabled", "disabled"), "thinking.type")
        switches[2] = kind == "enabled", "thinking"
        efforts.insert(2, (settings.get("effort"), "thinking.effort"))
    given = [expect(value, bool, field) for value, field in switches if value is not None]
    words = [Effort(expect(word, str, field), field) for word, field in efforts if word is not None]
    is_off = [
        effort.word == "none" and effort.field.endswith("reasoning_effort") for effort in words
    ]
    thinking = given[0] if given else False if any(is_off) else None
    return thinking, next((e for e, off in zip(words, is_off, strict=True) if not off), None)


def _read_response_format(value: Any) -> tuple[Any, Any]:
    format = expect(value, dict, "response_format", {"type": "text"})
    kind = one_of(
        format.get("type"), ("text", "json_object", "json_schema"), "response_format.type"
    )
    if kind != "json_schema":
        return kind, None
    wrapper = expect(format.get("json_schema"), dict, "response_format.json_schema", None)
    schema = wrapper and wrapper.get("schema", wrapper.get("json_schema", wrapper))
    return kind, expect(schema, (dict, bool), "response_format.json_schema.schema", None)
