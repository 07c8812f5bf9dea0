"""Which JSON types a tool's schema allows for an argument."""

from collections.abc import Iterator
from typing import Any, Final
from urllib.parse import unquote

import msgspec

_DEPTH: Final = 64
_TEXT: Final = frozenset({"string"})
_LISTS: Final = (list, tuple)

# Schemas written by hand, or derived from other languages, use many words for a type.
_ALIASES: Final = {
    **dict.fromkeys(("string", "str", "text", "varchar", "char", "enum"), "string"),
    **dict.fromkeys(("boolean", "bool", "binary"), "boolean"),
    **dict.fromkeys(("array", "list"), "array"),
    **dict.fromkeys(("object", "dict", "map"), "object"),
    "double": "number",
    "null": "null",
}
_TYPES_OF_VALUES: Final = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


class Kinds(msgspec.Struct, frozen=True):
    """Allowed types, with "any" for a word that names none; and the string constants allowed."""

    types: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()

    @property
    def only_text(self) -> bool:
        return self.types <= _TEXT


_COMBINING: Final = frozenset({"$ref", "anyOf", "oneOf", "allOf", "enum", "const", "nullable"})
_ANYTHING: Final = Kinds(frozenset({"string", "any"}))
_SIMPLE: Final = {name: Kinds(frozenset({name})) for name in _TYPES_OF_VALUES.values()}


def json_type(value: object) -> str:
    return _TYPES_OF_VALUES.get(type(value), "any")


def argument_kinds(parameters: Any, key: str) -> Kinds:
    """The kinds of `key`, in whichever branches of `parameters` declare it."""
    # Most arguments are declared with one type and at most a description.
    try:
        schema = parameters["properties"][key]
        if _COMBINING.isdisjoint(parameters) and _COMBINING.isdisjoint(schema):
            return _SIMPLE[schema["type"]]
    except (LookupError, TypeError, AttributeError):
        pass
    branches = list(_branches(parameters, parameters, set(), _DEPTH))
    declared = [
        properties[key]
        for branch in branches
        if isinstance(properties := branch.get("properties"), dict) and key in properties
    ] or [branch.get("additionalProperties") for branch in branches]
    seen: dict[int, Kinds] = {}
    return _union([_kinds(schema, parameters, seen, _DEPTH) for schema in declared])


def declared_keys(parameters: Any) -> list[str]:
    branches = _branches(parameters, parameters, set(), _DEPTH)
    found = (branch.get("properties") for branch in branches)
    return list(dict.fromkeys(key for keys in found if isinstance(keys, dict) for key in keys))


def resolve(schema: dict[str, Any], root: Any) -> Any:
    """What the local `$ref` of `schema` points to, or None."""
    reference = schema.get("$ref")
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    for step in reference.split("/")[1:]:
        step = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(root, list):
            root = {str(i): item for i, item in enumerate(root)}
        root = root.get(step) if isinstance(root, dict) else None
    return root


def _members(schema: dict[str, Any], *keywords: str) -> list[Any]:
    return [m for word in keywords if isinstance(schema.get(word), _LISTS) for m in schema[word]]


def _branches(schema: Any, root: Any, seen: set[int], depth: int) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict) and id(schema) not in seen and depth:
        seen.add(id(schema))
        yield schema
        for member in [resolve(schema, root), *_members(schema, "anyOf", "oneOf", "allOf")]:
            yield from _branches(member, root, seen, depth - 1)


def _kinds(schema: Any, root: Any, seen: dict[int, Kinds], depth: int) -> Kinds:
    if not isinstance(schema, dict) or not depth:
        return Kinds()
    if id(schema) in seen:
        return seen[id(schema)]
    seen[id(schema)] = Kinds()  # what a circular reference finds

    declared = schema.get("type")
    words = declared if isinstance(declared, _LISTS) else [declared] if declared else []
    constants = _members(schema, "enum") + ([schema["const"]] if "const" in schema else [])
    constraints = [
        Kinds(frozenset(map(type_named, words))),
        Kinds(
            frozenset(map(json_type, constants)),
            frozenset(value for value in constants if isinstance(value, str)),
        ),
        _union(
            [
                _ANYTHING if m in (True, {}) else _kinds(m, root, seen, depth - 1)
                for m in _members(schema, "anyOf", "oneOf")
            ]
        ),
        *(
            _kinds(m, root, seen, depth - 1)
            for m in [resolve(schema, root), *_members(schema, "allOf")]
        ),
    ]
    types: frozenset[str] = frozenset()
    for constraint in constraints:
        # Where constraints contradict one another, the first stands.
        types = _common(types, constraint.types) or types or constraint.types
    if types and schema.get("nullable") is True:
        types |= {"null"}
    seen[id(schema)] = kinds = Kinds(types, _union(constraints).words)
    return kinds


def _union(members: list[Kinds]) -> Kinds:
    return Kinds(
        frozenset().union(*(member.types for member in members)),
        frozenset().union(*(member.words for member in members)),
    )


def _common(one: frozenset[str], other: frozenset[str]) -> frozenset[str]:
    numeric = {"integer", "number"}
    return one & other | ({"integer"} if one & numeric and other & numeric else set())


def type_named(word: object) -> str:
    name = "null" if word is None else str(word).strip().lower()
    if name.startswith(("int", "uint", "long", "short", "unsigned")):
        return "integer"
    return "number" if name.startswith(("num", "float")) else _ALIASES.get(name, "any")
