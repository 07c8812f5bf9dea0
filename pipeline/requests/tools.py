"""Reads OpenAI's `tools` and `tool_choice`."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from unspool.events import RequestError
from unspool.requests.chat_request import ToolChoice
from unspool.stages.calls.toolbox import Toolbox

_CHOICES = '"auto", "none", "required", a named function or allowed_tools'


def copy_tools(tools: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Plain data that the caller's later changes cannot reach."""
    if not isinstance(tools, list | tuple):
        raise RequestError("tools", f"must be a list, not {type(tools).__name__}")
    try:
        return list(msgspec.to_builtins(tools, enc_hook=_plain))
    except (TypeError, RecursionError) as error:
        raise RequestError("tools", f"must be JSON data: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_unset=True, by_alias=True)
    raise TypeError(f"found a {type(value).__name__}")


def declared_function(tool: Any, field: str) -> dict[str, Any] | None:
    """The function that a tool declares, wrapped or not; None for a tool of another type."""
    if not isinstance(tool, dict):
        raise RequestError(field, f"must be an object, not {type(tool).__name__}")
    if tool.get("type", "function") != "function":
        return None
    function = tool.get("function", tool)
    name = function.get("name") if isinstance(function, dict) else None
    if not name or not isinstance(name, str):
        raise RequestError(f"{field}.function.name", "must be a non-empty string")
    return function  # type: ignore[no-any-return]


def read_choice(choice: Any) -> ToolChoice:
    if choice is None or choice in ("auto", "none", "required"):
        return ToolChoice(choice or "auto")
    kind = choice.get("type", "function") if isinstance(choice, dict) else None
    if kind == "function":
        return ToolChoice("named", _names([choice], "tool_choice"))
    if kind != "allowed_tools":
        raise RequestError("tool_choice", f"must be {_CHOICES}, not {choice!r:.80}")
    allowed = choice.get("allowed_tools", choice)
    mode = allowed.get("mode", "auto") if isinstance(allowed, dict) else None
    if mode not in ("auto", "required"):
        raise RequestError("tool_choice.allowed_tools.mode", 'must be "auto" or "required"')
    if not isinstance(allowed.get("tools"), list):
        raise RequestError("tool_choice.allowed_tools.tools", "must be a list")
    return ToolChoice(mode, _names(allowed["tools"], "tool_choice.allowed_tools.tools"))


def _names(tools: list[Any], field: str) -> tuple[str, ...]:
    return tuple(found["name"] for tool in tools if (found := declared_function(tool, field)))


def toolbox_for(tools: list[dict[str, Any]] | None, choice: ToolChoice) -> Toolbox:
    schemas = {
        function["name"]: function.get("parameters") or function.get("input_schema")
        for i, tool in enumerate(tools or ())
        if (function := declared_function(tool, f"tools[{i}]"))
    }
    offered = choice.names if choice.names is not None else None if tools is None else schemas
    return Toolbox(schemas, None if offered is None else frozenset(offered), choice.mode == "none")
