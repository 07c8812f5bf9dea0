"""Gets a tool's whole schema into the prompt of a template that walks only some keywords."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final
from urllib.parse import unquote

from unspool.prompts.history import joined
from unspool.prompts.probing.habits import Habits
from unspool.prompts.probing.places import completed
from unspool.prompts.probing.trials import FUNCTION
from unspool.requests.chat_request import Json

_DEFINITIONS: Final = ("$defs", "definitions")
_BY_NAME: Final = ("properties", "patternProperties", "dependentSchemas", *_DEFINITIONS)
_DATA: Final = ("default", "examples", "enum", "const")
_KEYWORDS: Final = ("type", "description", "properties", "required", "nullable")
"""Some templates pass over a key with one of these names."""
_MAX_GROWTH: Final = 8
"""How many times its own size a schema may gain from the targets of its references."""
_MAX_DEPTH: Final = 24
"""References that lie deeper are not followed."""


def fit_tool(tool: Json, habits: Habits) -> Json:
    """`tool` as it is, or with a simpler schema, or else with the schema in its description."""
    function = tool.get("function", tool)
    schema = function.get("parameters") if isinstance(function, dict) else None
    if isinstance(schema, dict) and not _prints_schemas(habits) and not _shown(schema, habits):
        simple = _simplified(schema)
        function = function | {"parameters": simple}
        if not _shown(simple, habits):
            taken = (s for s in (simple, schema) if _shown(s, habits) is not None)
            whole = f"JSON Schema of the arguments: {json.dumps(schema, ensure_ascii=False)}"
            function["description"] = joined(function.get("description"), whole, " ")
            function["parameters"] = next(taken, {"type": "object", "properties": {}})
        tool = tool | {"function": function} if "function" in tool else function
    return completed(tool, habits.needed_tool_fields)


@lru_cache(maxsize=32)
def _prints_schemas(habits: Habits) -> bool:
    """Also true if the template shows no tool at all, since trials then say nothing."""
    plain: Json = {"type": "object", "properties": {"key": {"type": "string"}}}
    return _shown(plain, habits) is None or bool(_shown({"anyOf": [plain]}, habits))


def _shown(schema: Json, habits: Habits) -> bool | None:
    """Whether all keys, choices, descriptions and references show. None if the template fails."""
    words: list[str] = []

    def word() -> str:
        words.append(f"zq{len(words)}w")
        return words[-1]

    def marked(node: Json) -> Json:
        node = _mapped(node, marked)
        for key in ("description", "const", "$ref", "enum"):
            if node.get(key):
                node[key] = [word()] if key == "enum" else word()
        if isinstance(keys := node.get("properties"), dict):
            node["properties"] = dict(map(marked_key, keys, keys.values()))
        return node

    def marked_key(key: str, value: Any) -> tuple[str, Any]:
        if key in _KEYWORDS and isinstance(value, dict):
            return key, value | {"description": value.get("description") or word()}
        return word(), value

    function = {"name": FUNCTION, "description": "A function."}
    parameters = marked({key: value for key, value in schema.items() if key != "description"})
    tool = {"type": "function", "function": function | {"parameters": parameters}}
    text = habits.offering(completed(tool, habits.needed_tool_fields), habits.tools_place)
    return set(words) <= set(re.findall(r"zq\d+w", text)) if text else None


def _mapped(value: Json, change: Callable[[Json], Json]) -> Json:
    """A copy of a schema, with `change` applied to each schema directly inside it."""

    def each(inner: Any) -> Any:
        if isinstance(inner, list):
            return list(map(each, inner))
        return change(inner) if isinstance(inner, dict) else inner

    copy = dict(value)
    for key, inner in value.items():
        if key in _BY_NAME and isinstance(inner, dict):
            copy[key] = {name: each(schema) for name, schema in inner.items()}
        elif key not in _DATA:
            copy[key] = each(inner)
    return copy


def _simplified(root: Json) -> Json:
    """With references, `allOf` and "this or null" written out. What cannot be, stays as it is."""
    room = _MAX_GROWTH * len(str(root))

    def simple(node: Json, inside: tuple[str, ...]) -> Json:
        """`inside` has an entry for each level above: the reference that led there, if any."""
        nonlocal room
        node = {key: value for key, value in node.items() if key not in _DEFINITIONS}
        node = _mapped(node, lambda inner: simple(inner, (*inside, "")))
        reference = node.get("$ref", "#")
        may_follow = room > 0 and reference not in inside and len(inside) <= _MAX_DEPTH
        if may_follow and (target := _target(root, reference)) is not None:
            room -= len(str(target))
            node = _merged(node, "$ref", [simple(target, (*inside, reference))])
        for key in ("allOf", "anyOf", "oneOf"):
            if isinstance(options := node.get(key), list):
                others = [option for option in options if option != {"type": "null"}]
                if key == "allOf" or len(others) == 1:
                    node = _merged(node, key, others + [{"nullable": True}] * (others != options))
        match node.get("type"):
            case [kind, "null"] | ["null", kind]:
                node |= {"type": kind, "nullable": True}
        return node

    return simple(root, ("#",))


def _merged(node: Json, keyword: str, others: list[Any]) -> Json:
    """`node` with what `others` say in place of `keyword`; unchanged if they contradict it."""
    merged = {key: value for key, value in node.items() if key != keyword}
    for other in others:
        if not isinstance(other, dict):
            return node
        for key, new in other.items():
            match key, merged.setdefault(key, new), new:
                case _, old, _ if old == new or key in ("title", "default"):
                    pass
                case "description", str(old), str():
                    merged[key] = f"{old} {new}"
                case "required", list(old), list():
                    merged[key] = old + new
                case "properties", dict(old), dict() if old.keys().isdisjoint(new):
                    merged[key] = old | new
                case _:
                    return node
    return merged


def _target(root: Json, reference: Any) -> Json | None:
    """Nothing is fetched: only a path of keys in the same schema is followed."""
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return None
    found: Any = root
    for step in unquote(reference).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else None
