"""Grammars for a call's arguments, from its schema."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, TypeAlias

from unspool.events.request import Json
from unspool.prompting import tags
from unspool.stages.calls.schema import json_type, resolve, type_named

Argument: TypeAlias = Callable[[str, str, Json], Json]
"""The node for one argument, given its key, its value's JSON type and the node for that value."""

KINDS: Final = ("string", "number", "boolean", "null", "object", "array")
_UNIONS: Final = ("anyOf", "oneOf")


def json_arguments(parameters: Json) -> Json:
    """A JSON object, with its members as declared or sorted, which is how prompts show them."""
    schema = (
        parameters
        if parameters.keys() & {"$ref", "allOf", *_UNIONS}
        else parameters | {"type": "object"}
    )
    orders = [schema]
    if isinstance(properties := schema.get("properties"), dict):
        orders.append(schema | {"properties": dict(sorted(properties.items()))})
    return tags.any_of(map(tags.json_value, orders))


def tagged_arguments(
    parameters: Json,
    argument: Argument,
    other_argument: Callable[[Sequence[str]], Json],
    markers: Sequence[str],
) -> Json:
    """Keys and raw values, as declared or sorted. `other_argument` has any key but those given."""
    shapes = []
    for shape in _alternatives(parameters, parameters):
        declared = shape.get("properties")
        properties = declared if isinstance(declared, dict) else {}
        required = shape.get("required")
        needed = (
            [key for key in required if isinstance(key, str)] if isinstance(required, list) else []
        )
        members = {}
        for key in {**properties, **dict.fromkeys(needed)}:
            schema = properties.get(key, {})
            if forms := [argument(key, *value) for value in _values(schema, parameters, markers)]:
                members[key] = (
                    tags.any_of(forms) if key in needed else tags.optional(tags.any_of(forms))
                )
        is_open = shape.get("additionalProperties", declared is None) is not False
        rest = tags.star(other_argument(list(members))) if is_open else None
        for order in (members, sorted(members)):
            shapes.append(tags.sequence(*(members[key] for key in order), rest))
    return tags.any_of(shapes or [tags.sequence()])


def any_value(kind: str, markers: Sequence[str]) -> Json:
    return next(_values({"type": kind}, None, markers))[1]


def _values(schema: Any, root: Any, markers: Sequence[str]) -> Iterator[tuple[str, Json]]:
    """Each type that a value may have, and its node. A string is raw text, not JSON."""
    for choice in _alternatives(schema, root):
        constants = [choice["const"]] if "const" in choice else choice.get("enum")
        if isinstance(constants, list):
            for value in constants:
                node = (
                    tags.const(value)
                    if isinstance(value, str)
                    else tags.json_value({"const": value})
                )
                yield json_type(value), node
            continue
        declared = choice.get("type")
        kinds = [
            type_named(word) for word in (declared if isinstance(declared, list) else [declared])
        ]
        if choice.get("nullable") is True:
            kinds.append("null")
        for kind in KINDS if declared is None or "any" in kinds else kinds:
            if kind == "string":
                yield kind, tags.text(markers)
                continue
            typed = choice | {"type": kind}
            if kind in ("object", "array") and not typed.keys() & {
                "properties",
                "items",
                "prefixItems",
            }:
                typed.setdefault("additionalProperties" if kind == "object" else "items", True)
            yield kind, tags.json_value(_standalone(typed, root), markers)


def _alternatives(schema: Any, root: Any, followed: tuple[str, ...] = ()) -> Iterator[Json]:
    """`schema` as a union of schemas that have no `$ref`, `allOf` or union at their top."""
    if not isinstance(schema, dict):
        yield from () if schema is False else [{}]
        return
    word = next((word for word in ("$ref", "allOf", *_UNIONS) if schema.get(word)), None)
    if word is None:
        yield schema
        return
    rest = {key: value for key, value in schema.items() if key != word}
    if word == "$ref":
        if schema[word] not in followed:
            target = _merged(resolve(schema, root), rest)
            yield from _alternatives(target, root, (*followed, schema[word]))
    elif word == "allOf":
        first, *others = schema[word]
        for part in _alternatives(first, root, followed):
            yield from _alternatives(_merged(part, rest | {"allOf": others}), root, followed)
    else:
        for member in schema[word]:
            for part in _alternatives(member, root, followed):
                yield from _alternatives(_merged(part, rest), root, followed)


def _merged(one: Any, other: Json) -> Json:
    one = one if isinstance(one, dict) else {}
    merged: Json = (
        other
        | one
        | ({"allOf": both} if (both := one.get("allOf", []) + other.get("allOf", [])) else {})
    )
    if isinstance(one.get("properties"), dict) and isinstance(other.get("properties"), dict):
        mine, theirs = one["properties"], other["properties"]
        merged["properties"] = (
            theirs | mine | {k: {"allOf": [mine[k], theirs[k]]} for k in mine.keys() & theirs}
        )
    if isinstance(one.get("required"), list) and isinstance(other.get("required"), list):
        merged["required"] = list(dict.fromkeys(other["required"] + one["required"]))
    return merged


def _standalone(schema: Json, root: Any) -> Json:
    """`schema`, carrying along what its references point to."""
    targets: dict[str, str] = {}
    definitions: Json = {}

    def rewrite(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(rewrite, value))
        if not isinstance(value, dict):
            return value
        copy = {
            k: rewrite(v) for k, v in value.items() if not (k == "$defs" and isinstance(v, dict))
        }
        if isinstance(reference := value.get("$ref"), str):
            if reference not in targets:
                name = targets[reference] = f"d{len(targets)}"
                definitions[name] = rewrite(resolve(value, root) or {})
            copy["$ref"] = f"#/$defs/{targets[reference]}"
        return copy

    result: Json = rewrite({key: value for key, value in schema.items() if key != "allOf"})
    return result | {"$defs": definitions} if definitions else result
