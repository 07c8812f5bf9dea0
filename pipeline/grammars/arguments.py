"""Grammars for a call's arguments, from its schema."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from unspool.events import RequestError
from unspool.grammars import tags
from unspool.grammars.schemas import (
    ORDERS,
    alternatives,
    constants_of,
    json_node,
    kinds_of,
    members_of,
)
from unspool.requests.chat_request import Json
from unspool.stages.calls.schema import json_type

Argument: TypeAlias = Callable[[str, str, Json], Json]
"""The node for one argument, given its key, its value's JSON type and the node for that value."""

Value: TypeAlias = tuple[str, Json]
OtherArgument: TypeAlias = Callable[[Sequence[str], Sequence[Value]], Json]
"""The node for an argument with any key but those given, and one of the values."""


def json_arguments(parameters: Json) -> Json:
    """One JSON object."""
    shapes = [
        shape | {"type": "object", "nullable": False, "additionalProperties": _others(shape)}
        for shape in alternatives(parameters, parameters)
    ]
    return tags.any_of(json_node(shape, parameters) for shape in shapes or [{"type": "object"}])


def tagged_arguments(
    parameters: Json, argument: Argument, other_argument: OtherArgument, markers: Sequence[str]
) -> Json:
    """Keys and raw values."""
    shapes = []
    for shape in alternatives(parameters, parameters):
        properties, required = members_of(shape)
        members = {}
        for key, schema in properties.items():
            if forms := [
                argument(key, *value) for value in raw_values(schema, parameters, markers)
            ]:
                members[key] = (
                    tags.any_of(forms) if key in required else tags.optional(tags.any_of(forms))
                )
        others = list(raw_values(_others(shape), parameters, markers))
        rest = tags.star(other_argument(list(members), others)) if others else None
        for order in ORDERS:
            shapes.append(
                tags.sequence(*(members[key] for key in order(list(members), required)), rest)
            )
    return tags.any_of(shapes or [tags.sequence()])


def raw_values(schema: Any, root: Any, markers: Sequence[str]) -> Iterator[Value]:
    """Each type that a value may have, and its node. A string is raw text, not JSON."""
    for choice in alternatives(schema, root):
        if constants := constants_of(choice):
            for value in constants:
                node = (
                    tags.const(value)
                    if isinstance(value, str)
                    else tags.json_value({"const": value})
                )
                yield json_type(value), node
            continue
        for kind in kinds_of(choice):
            typed = choice | {"type": kind, "nullable": False}
            yield kind, tags.text(markers) if kind == "string" else json_node(typed, root, markers)


def _others(shape: Json) -> Any:
    """What undeclared arguments may be. A tool that declares `properties: {}` takes none."""
    return shape.get("additionalProperties", "properties" not in shape)


@dataclass(frozen=True)
class TaggedSpelling:
    argument: Callable[[Json, str, Json], Json]
    escape_key: Callable[[str], str]
    not_in_keys: str
    excludes: Sequence[str]
    states_types: bool


class ValueGrammars:
    def json_arguments(self, parameters: Json) -> Json:
        return json_arguments(parameters)

    def json_answer(self, schema: Any, excludes: Sequence[str]) -> Json:
        return json_node(schema, schema, excludes)

    def tagged_arguments(self, parameters: Json, spelling: TaggedSpelling) -> Json:
        def argument(key: str, kind: str, value: Json) -> Json:
            return spelling.argument(tags.const(spelling.escape_key(key)), kind, value)

        def other(taken: Sequence[str], values: Sequence[Value]) -> Json:
            key = tags.word_except(list(map(spelling.escape_key, taken)), spelling.not_in_keys)
            return tags.any_of(spelling.argument(key, kind, node) for kind, node in values)

        return tagged_arguments(parameters, argument, other, spelling.excludes)

    def braced_arguments(self, parameters: Json, quote: str, excludes: Sequence[str]) -> Json:
        raise RequestError("tools", "cannot be enforced: literals have no grammar")

    def python_arguments(self, parameters: Json) -> Json:
        raise RequestError("tools", "cannot be enforced: literals have no grammar")
