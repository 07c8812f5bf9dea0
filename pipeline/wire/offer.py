"""A model knows only functions with flat names.

`Offer` turns a request's tools, of whatever kind, into those. `Callees` turns the calls back.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, Final, Literal

from msgspec import Struct

from unspool.events import CallEnd, RequestError
from unspool.requests.chat_request import Json
from unspool.requests.fields import Name, decode, one_of
from unspool.requests.tools import AllowedTools
from unspool.runtime.logs import host_logger
from unspool.wire.outcomes import TurnFailed

INPUT: Final = "input"
"""The one parameter of the function that stands for a custom tool."""

_HOSTED: Final = (
    *("web_search", "web_fetch", "file_search", "tool_search", "mcp", "image_generation"),
    *("code_interpreter", "code_execution", "programmatic_tool_calling", "advisor"),
)
"""How the types begin of the tools that a provider runs itself. Many end in a date."""


@dataclass(frozen=True)
class Callee:
    """A tool as the client declared it."""

    name: str
    namespace: str | None = None
    kind: Literal["function", "custom", "tool_search"] = "function"


class Callees:
    """The tools of one response, by the names that the model knows."""

    def __init__(self, by_name: Mapping[str, Callee]) -> None:
        self._by_name = by_name

    def __getitem__(self, name: str) -> Callee:
        return self._by_name.get(name) or Callee(name)

    def fits(self, call: CallEnd) -> bool:
        """Whether a well-formed call can become one of the kind that the client declared."""
        try:
            self.payload(call.name, call.arguments)
        except TurnFailed:
            return False
        return True

    def payload(self, name: str, arguments: str) -> str:
        """A function's arguments, or a custom tool's raw input. May raise `TurnFailed`."""
        kind = self[name].kind
        if kind == "function":
            return arguments
        try:
            values = json.loads(arguments)
        except ValueError:
            values = None
        if isinstance(values, dict):
            if kind == "tool_search":
                return arguments
            # Whatever the model named its only argument, it can only be the input.
            if len(values) == 1 and isinstance(text := next(iter(values.values())), str):
                return text
        message = f"The model called {name} with arguments that it does not take."
        raise TurnFailed(message, "invalid_tool_call")


SEARCH: Final = Callee("tool_search", kind="tool_search")


class _Named(Struct):
    name: Name


class _Called(_Named):
    namespace: str | None = None


class _Grammar(Struct):
    syntax: str
    definition: str


class Offer:
    """Declare the tools, note what the conversation loads and calls, then take `functions`."""

    def __init__(self) -> None:
        self.callees: dict[str, Callee] = {}
        """By the name that the model knows."""
        self._names: dict[tuple[str | None, str], str] = {}
        self._homes: dict[str, list[str | None]] = {}  # the namespaces that have a name
        self._members: dict[str | None, list[str]] = {}  # the names in a namespace
        self._functions: dict[str, Json] = {}
        self._deferred: set[str] = set()
        self._loaded: dict[str, None] = {}
        self._hosted: dict[str, str] = {}  # types, by field

    def declare(self, callee: Callee, tool: Json, parameters: str, field: str) -> str:
        """Add a tool, and give the name that the model knows it by."""
        name = self._names.get((callee.namespace, callee.name))
        if name is None:
            name = flat = _flat(callee.namespace, callee.name)
            while name in self.callees:  # two tools may flatten to one name
                name = f"{flat}_{len(self.callees)}" if name == flat else name + "_"
            self._names[callee.namespace, callee.name] = name
            self._homes.setdefault(callee.name, []).append(callee.namespace)
            self._members.setdefault(callee.namespace, []).append(callee.name)
        elif field.startswith("tools["):  # only the conversation may declare a tool again
            problem = f"must be unique, and {callee.name!r} is declared twice"
            raise RequestError(f"{field}.name", problem)
        if callee.kind == "custom":
            tool, parameters = _as_function(tool, field), "parameters"
        self.callees[name] = callee
        keys = {"description": "description", parameters: "parameters", "strict": "strict"}
        given = {new: tool[old] for old, new in keys.items() if tool.get(old) is not None}
        self._functions[name] = {"type": "function", "function": {"name": name} | given}
        return name

    def leave_out(self, kind: Any, served: tuple[str, ...], field: str) -> None:
        """Note a hosted tool. Any other of a type that is not `served` is refused."""
        if not (isinstance(kind, str) and kind.startswith(_HOSTED)):
            one_of(kind, served, f"{field}.type")
        self._hosted[field] = kind

    def defer(self, name: str) -> None:
        self._deferred.add(name)

    def load(self, name: Any, namespace: Any = None) -> str:
        """Show a tool even if it is deferred, and give the name that the model knows it by."""
        known = self._names.get((namespace, name)) or _flat(namespace, name)
        self._loaded[known] = None
        return known

    def past_call(self, call: Json, id: Any, arguments: Any, field: str) -> Json:
        called = decode(call, _Called, field)
        name = self.load(called.name, called.namespace or None)
        return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}

    def past_custom_call(self, call: Json, id: Any, field: str) -> Json:
        arguments = {INPUT: decode(call.get("input"), str, f"{field}.input")}
        return self.past_call(call, id, json.dumps(arguments, ensure_ascii=False), field)

    def choice(self, choice: Any) -> Any:
        """OpenAI's `tool_choice`, in either spelling, with the names that the model knows."""
        if not isinstance(choice, dict):
            return choice
        if choice.get("type") != "allowed_tools":
            if functions := self._chosen(choice, "tool_choice"):
                if choice.get("type") != "namespace":
                    return functions[0]
                return {"type": "allowed_tools", "mode": "required", "tools": functions}
            problem = f"is {choice.get('type')!r:.40}, and names no tool that this server can offer"
            raise RequestError("tool_choice.type", problem)
        field = "tool_choice.allowed_tools"
        allowed = decode(choice.get("allowed_tools", choice), AllowedTools, field)
        chosen = (self._chosen(tool, f"{field}.tools[{i}]") for i, tool in enumerate(allowed.tools))
        return {"type": "allowed_tools", "mode": allowed.mode, "tools": list(chain(*chosen))}

    def functions(self, can_search: bool = True) -> list[Json]:
        """What the model is shown. If it has no way to find deferred tools, it is shown them."""
        if self._hosted and not self._functions:
            field, kind = next(iter(self._hosted.items()))
            problem = f"is {kind!r:.40}, which this server cannot run, and no other tool is offered"
            raise RequestError(f"{field}.type", problem)
        if self._hosted and (logger := host_logger()) is not None:
            types = sorted({kind[:40] for kind in self._hosted.values()})
            logger.warning("hosted tools left out", types=types)
        names = [name for name in self._functions if name not in self._deferred]
        is_search_hosted = any(kind.startswith("tool_search") for kind in self._hosted.values())
        if not names or not can_search or is_search_hosted:
            return list(self._functions.values())
        names += [name for name in self._loaded if name in self._deferred]
        return [self._functions[name] for name in names]

    def _chosen(self, tool: Json, field: str) -> list[Json]:
        kind = tool.get("type", "function")
        if kind in ("function", "custom"):
            at = f"{field}.{kind}" if kind in tool else field
            called = decode(tool.get(kind, tool), _Called, at)
            name, namespace = called.name, called.namespace
            if namespace is None and (None, name) not in self._names:
                homes = self._homes.get(name, [])
                namespace = homes[0] if len(homes) == 1 else None
            keys = [(namespace, name)]
        elif kind == "namespace":
            namespace = name_of(tool, field)
            # Taken out, so that naming a large namespace many times costs no more than once.
            keys = [(namespace, name) for name in self._members.pop(namespace, ())]
        elif (
            kind == "tool_search"
            and self.callees.get(self._names.get((None, SEARCH.name), "")) == SEARCH
        ):
            keys = [(None, SEARCH.name)]
        else:
            keys = []
        return [{"type": "function", "function": {"name": self.load(n, home)}} for home, n in keys]


def name_of(tool: Any, field: str) -> str:
    return decode(tool, _Named, field).name


def loaded_note(names: list[str]) -> str:
    """What the model reads as the result of a search for tools."""
    return f"You can now call: {', '.join(names)}\n" if names else "No tools were found."


def _flat(namespace: str | None, name: str) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


def _as_function(custom: Json, field: str) -> Json:
    """A custom tool takes raw text. Its grammar is shown to the model, and is not enforced."""
    about = "The tool's whole input, as raw text."
    format, at = custom.get("format"), f"{field}.format"
    kind = "text" if format is None else decode(format, dict, at).get("type")
    if one_of(kind, ("text", "grammar"), f"{at}.type") == "grammar" and format:
        at += ".grammar" if "grammar" in format else ""
        grammar = decode(format.get("grammar", format), _Grammar, at)
        about += f" It must match this {grammar.syntax} grammar:\n{grammar.definition}"
    parameters = {
        "type": "object",
        "properties": {INPUT: {"type": "string", "description": about}},
        "required": [INPUT],
        "additionalProperties": False,
    }
    return {"description": custom.get("description"), "parameters": parameters}
