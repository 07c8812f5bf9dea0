"""Decodes OpenAI's `tools` and `tool_choice`.

Parsing needs only a tool's name, so `read_tools` takes whatever has one. What goes into a prompt or
a grammar must also pass `check_tools`.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec

from unspool.events import RequestError
from unspool.requests.chat_request import Json, OutputRules, Tool, ToolChoice
from unspool.requests.fields import decode
from unspool.stages.calls.toolbox import Toolbox

_CHOICES = '"auto", "none", "required", a named function or allowed_tools'

_type_name = re.compile(r"[a-z]\w*", re.ASCII).fullmatch
_dynamic_name = re.compile(r"[A-Za-z_][\w.-]{0,255}", re.ASCII).fullmatch


class _FunctionFields(msgspec.Struct):
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class AllowedTools(msgspec.Struct):
    tools: list[Json]
    mode: Literal["auto", "required"] = "auto"


def read_tools(tools: Sequence[Any], field: str) -> tuple[Tool, ...]:
    """Decode JSON that is already ours, and not the caller's."""
    return tuple([Tool(tool, _function(tool, f"{field}[{i}]")) for i, tool in enumerate(tools)])


def copy_tools(tools: Sequence[Mapping[str, Any]]) -> tuple[Tool, ...]:
    """Decode a copy, which the caller's later changes cannot reach."""
    if not isinstance(tools, list | tuple):
        raise RequestError("tools", f"must be a list, not {type(tools).__name__}")
    try:
        plain = msgspec.to_builtins(tools, enc_hook=_plain)
    except (TypeError, RecursionError) as error:
        raise RequestError("tools", f"must be JSON data: {error}") from None
    return read_tools(plain, "tools")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_unset=True, by_alias=True)
    raise TypeError(f"found a {type(value).__name__}")


def _function(tool: Any, field: str) -> Json | None:
    """The function that a tool declares, wrapped or not; None for a tool of another type."""
    if (kind := decode(tool, dict, field).get("type", "function")) != "function":
        if kind != "builtin_function" and ("function" in tool or not _type_name(str(kind))):
            raise RequestError(f"{field}.type", f'must be "function", not {kind!r:.80}')
        return None
    function = tool.get("function", tool)
    name = function.get("name") if isinstance(function, dict) else None
    if not name or not isinstance(name, str):
        raise RequestError(f"{field}.function.name", "must be a non-empty string")
    return function  # type: ignore[no-any-return]


def check_tools(tools: Sequence[Tool], field: str, names: set[str], dynamic: bool = False) -> None:
    """Add the functions' names to `names`, which has those that were declared before them."""
    for i, tool in enumerate(tools):
        if tool.function is None:
            continue
        at, name = f"{field}[{i}].function", tool.function["name"]
        if name in names:
            raise RequestError(f"{at}.name", f"must be unique, and {name!r} is declared twice")
        if dynamic and not _dynamic_name(name):
            raise RequestError(f"{at}.name", 'must be a word, and may hold "-" and "."')
        decode(tool.function, _FunctionFields, at)
        names.add(name)


def read_rules(tools: tuple[Tool, ...], choice: Any, parallel: Any) -> OutputRules:
    """The rules on calls, from checked tools and the two fields of a request that concern them."""
    parallel = parallel is None or decode(parallel, bool, "parallel_tool_calls")
    rules = OutputRules(
        all_tools=tools, tool_choice=read_choice(choice), parallel_tool_calls=parallel
    )
    functions = rules.functions
    for name in rules.tool_choice.names or ():
        if name not in functions:
            declared = ", ".join(functions) or "none"
            raise RequestError("tool_choice", f"names {name!r}; the declared tools are: {declared}")
    if rules.tool_choice.forces_a_call and not rules.callable_functions:
        raise RequestError("tool_choice", 'requires a call, so it needs tools; or use "auto"')
    return rules


def read_choice(choice: Any) -> ToolChoice:
    if choice is None or choice in ("auto", "none", "required"):
        return ToolChoice(choice or "auto")
    kind = choice.get("type", "function") if isinstance(choice, dict) else None
    if kind == "function":
        return ToolChoice("named", _names([choice], "tool_choice"))
    if kind != "allowed_tools":
        raise RequestError("tool_choice", f"must be {_CHOICES}, not {choice!r:.80}")
    field = "tool_choice.allowed_tools"
    allowed = decode(choice.get("allowed_tools", choice), AllowedTools, field)
    return ToolChoice(allowed.mode, _names(allowed.tools, f"{field}.tools"))


def _names(tools: list[Any], field: str) -> tuple[str, ...]:
    return tuple(found["name"] for tool in tools if (found := _function(tool, field)))


def write_choice(choice: ToolChoice) -> str | Json:
    """OpenAI's spelling, which recordings store."""
    if choice.names is None:
        return choice.mode
    tools = [{"type": "function", "function": {"name": name}} for name in choice.names]
    if choice.mode == "named":
        return tools[0]
    return {"type": "allowed_tools", "allowed_tools": {"mode": choice.mode, "tools": tools}}


def toolbox_for(tools: Sequence[Tool] | None, choice: ToolChoice) -> Toolbox:
    schemas = {
        function["name"]: function.get("parameters") or function.get("input_schema")
        for tool in tools or ()
        if (function := tool.function)
    }
    offered = None if choice.names is None else frozenset(choice.names)
    if tools is not None:
        declared = frozenset(filter(None, map(_name, tools)))
        offered = declared if offered is None else offered & declared
    return Toolbox(schemas, offered, choice.mode == "none")


def _name(tool: Tool) -> str | None:
    """A tool that is no function may have a name too, as Moonshot's `builtin_function` does."""
    holders = tool.function, tool.given.get("function"), tool.given.get("custom"), tool.given
    names = (holder.get("name") for holder in holders if isinstance(holder, dict))
    return next((name for name in names if isinstance(name, str)), None)
