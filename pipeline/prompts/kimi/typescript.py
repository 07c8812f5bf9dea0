"""The TypeScript in which Kimi K2.5 and later are shown their tools.

    namespace functions {
    // Current weather for a city.
    type get_weather = (_: {
      city: string,
      unit?: "f" | "c"
    }) => any;
    }

The model was trained on these exact bytes, oddities included.
"""

import json
from typing import Any

from unspool.requests.chat_request import Json
from unspool.stages.calls.shapes import json_type

_INDENT = "  "
_IN_A_UNION = {"integer": "number", "object": "{}", "array": "Array<any>"}
_CONSTRAINTS = {
    "string": ("maxLength", "minLength", "pattern"),
    "number": ("maximum", "minimum"),
    "integer": ("maximum", "minimum"),
    "array": ("maxItems", "minItems"),
}


def declare(tools: list[Json]) -> str | None:
    """The declaration of tools with sorted keys; None if the template must show them as JSON."""
    try:
        functions = [
            _Function(tool["function"]).declaration()
            for tool in tools
            if tool.get("type") == "function" and tool.get("function")
        ]
    except (ValueError, TypeError, AttributeError, LookupError):
        return None
    body = "\n".join(functions)
    return f"# Tools\n\n## functions\nnamespace functions {{\n{body}\n}}\n" if body else None


def _comment(text: str | None, indent: str = "") -> str:
    return (
        "".join(f"{indent}// {line}\n" if line else "\n" for line in text.split("\n"))
        if text
        else ""
    )


def _comments(schema: Any, indent: str) -> str:
    if not isinstance(schema, dict):
        return ""
    kind = schema.get("type")
    plain = isinstance(kind, str) and not schema.keys() & {"$ref", "anyOf", "enum"}
    names = [name for name in (_CONSTRAINTS.get(str(kind), ()) if plain else ()) if name in schema]
    limits = ", ".join(f"{name}: {schema[name]}" for name in names)
    return _comment(schema.get("description"), indent) + (
        f"{indent}// {limits}\n" if limits else ""
    )


class _Function:
    def __init__(self, function: Json) -> None:
        self._function = function
        self._parameters = function.get("parameters") or {}
        self._definitions = self._parameters.get("$defs") or {}
        self._refers_to_itself = False

    def declaration(self) -> str:
        parameters, interfaces = self._object(self._parameters, ""), ""
        if self._refers_to_itself:
            members = [
                self._member(self._parameters, key, _INDENT)
                for key in self._parameters["properties"]
            ]
            interfaces, parameters = f"interface parameters {_braces(members, '')}\n", "parameters"
        for name, schema in self._definitions.items():
            description = schema.get("description") if isinstance(schema, dict) else None
            interfaces += f"{_comment(description)}interface {name} {self._type(schema, '')}\n"
        head = interfaces + _comment(self._function.get("description"))
        return f"{head}type {self._function['name']} = (_: {parameters}) => any;"

    def _type(self, schema: Any, indent: str) -> str:
        if isinstance(schema, bool) or schema == {}:
            return "null" if schema is False else "any"
        if "$ref" in schema:
            return self._reference(schema["$ref"])
        if "anyOf" in schema:
            return " | ".join(self._type(member, indent) for member in schema["anyOf"])
        if "enum" in schema:
            _check_enum(schema)
            return " | ".join(f'"{v}"' if isinstance(v, str) else str(v) for v in schema["enum"])
        kind = schema["type"]
        if "prefixItems" in schema or (isinstance(kind, list) and "properties" in schema):
            raise ValueError(kind)  # its keys would be lost
        if isinstance(kind, list):
            return " | ".join(_IN_A_UNION.get(word) or word for word in kind)
        if kind == "object":
            return self._object(schema, indent)
        if kind != "array":
            return "number" if kind == "integer" else str(kind)
        items, deeper = schema.get("items") or {}, indent + _INDENT
        if comments := _comments(items, deeper):
            return f"Array<\n{comments}{deeper}{self._type(items, deeper)}\n{indent}>"
        return f"Array<{self._type(items, indent)}>"

    def _reference(self, reference: str) -> str:
        if reference == "#":
            self._refers_to_itself = True
            return "parameters"
        name = reference.rpartition("/")[2]
        if not reference.startswith("#/$defs/") or name not in self._definitions:
            raise ValueError(reference)
        return name

    def _object(self, schema: Json, indent: str) -> str:
        if lost := schema.keys() & {"$ref", "anyOf", "oneOf", "allOf"}:
            raise ValueError(lost)
        required, deeper = schema.get("required", ()), indent + _INDENT
        keys = sorted(schema.get("properties", {}), key=lambda key: (key not in required, key))
        members = [self._member(schema, key, deeper) for key in keys]
        if (others := schema.get("additionalProperties")) is not None:
            members.append(
                f"{deeper}[k: string]: {'never' if others is False else self._type(others, deeper)}"
            )
        return _braces(members, indent)

    def _member(self, parent: Json, key: str, indent: str) -> str:
        schema = parent["properties"][key]
        comments = _comments(schema, indent)
        default = schema.get("default") if isinstance(schema, dict) else None
        if default is not None:
            shown = (
                default
                if isinstance(default, int | float)
                else json.dumps(default, ensure_ascii=False)
            )
            comments += f"{indent}// Default: {shown}\n"
        mark = "" if key in parent.get("required", ()) else "?"
        return f"{comments}{indent}{key}{mark}: {self._type(schema, indent)}"


def _braces(members: list[str], indent: str) -> str:
    return "{\n" + ",\n".join(members) + f"\n{indent}}}" if members else "{}"


def _check_enum(schema: Json) -> None:
    kind = schema.get("type")
    if isinstance(kind, list):
        named = [word for word in kind if word != "null"]
        if len(named) > 1 or len(kind) > 2:
            raise ValueError(kind)
        kind = named[0] if named else None
    # To Python, and so to the original, a boolean is an integer.
    fitting = {
        "string": {"string"},
        "boolean": {"boolean"},
        "integer": {"integer", "boolean"},
        "number": {"number", "integer", "boolean"},
    }.get(str(kind))
    if fitting and any(v is not None and json_type(v) not in fitting for v in schema["enum"]):
        raise ValueError(kind)
