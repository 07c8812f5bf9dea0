"""The one reader of JSON schemas: it types raw values, and grammars are built from it.

A `Schema` is a list of alternatives, each a `Shape`. To find them, the reader follows `$ref` and
`allOf` to gather the parts that all apply, and tries each branch of each union among them:

    {"allOf": [{"$ref": "#/$defs/n"}, {"description": "?"}], "anyOf": [A, B]}    n and A; n and B

A shape's members and items are read only when they are asked for. Parts that demand nothing are
dropped, and the same parts always give the same `Schema` and `Shape` objects, so a recursive schema
is a finite graph and a shared definition is one node of it. Nothing here recurses or raises.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias
from urllib.parse import unquote

from unspool.stages.calls.shapes import (
    KEYWORDS,
    LISTS,
    MAX_STEPS,
    ONE_KIND,
    UNSTATED,
    Kinds,
    Raw,
    Schema,
    Shape,
    exclusive_options,
    shapes_of,
    stated_kinds,
)

_COMBINING: Final = frozenset({"$ref", "anyOf", "oneOf", "allOf", "enum", "const", "nullable"})
_DEMANDING: Final = (KEYWORDS | _COMBINING | {"not"}) - {"type"}
_NOTHING: Final[Raw] = {"enum": []}
_NULL: Final[Raw] = {"type": "null"}

_Branch: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]
"""The ids of the parts that apply, and of the unions in which a branch is still to be chosen."""


class _Reader:
    def __init__(self, root: Any, spend: Callable[[float], None]) -> None:
        self._root, self._spend = root, spend
        self._raw: dict[int, Any] = {}  # by id, which stays theirs because they are held here
        self._nullable: dict[int, list[Raw]] = {}
        self._exclusive: dict[int, Sequence[Any]] = {}
        self._schemas: dict[_Branch, Schema] = {}
        self._shapes: dict[tuple[int, ...], list[Shape]] = {}

    def read(self, schemas: Sequence[Any]) -> Schema:
        if len(schemas) == 1 and (plain := _common(schemas[0])):
            self._spend(1)
            return plain
        start, _ = self._gather(((), ()), schemas)
        if start not in self._schemas:
            self._schemas.setdefault(start, self._expand(start))
        return self._schemas[start]

    def _gather(self, branch: _Branch, schemas: Sequence[Any]) -> tuple[_Branch, int]:
        """`branch` with `schemas` and all that they refer to, and the steps that it took."""
        parts, unions = list(branch[0]), list(branch[1])
        todo, seen = list(reversed(schemas)), set()
        steps = len(parts) + len(unions)
        while todo:
            raw, steps = todo.pop(), steps + 1
            raw = _NOTHING if _forbids_all(raw) else raw
            if not isinstance(raw, dict) or id(raw) in seen:
                continue
            seen.add(id(raw))
            if raw.get("nullable") is True:
                either = self._nullable.setdefault(self._id(raw), [raw | {"nullable": 0}, _NULL])
                unions.append(self._id(either))
                continue
            if not KEYWORDS.isdisjoint(raw):
                parts.append(self._id(raw))
            unions += [self._id(u) for u in (_list(raw, "anyOf"), self._one_of(raw)) if u]
            todo += [*reversed(_list(raw, "allOf")), *self._target(raw.get("$ref"))]
        self._spend(steps)
        return (tuple(dict.fromkeys(parts)), tuple(dict.fromkeys(unions))), steps

    def _one_of(self, raw: Raw) -> Sequence[Any]:
        if not (options := _list(raw, "oneOf")):
            return ()
        if id(raw) not in self._exclusive:
            self._exclusive[self._id(raw)] = exclusive_options(raw, options)
        return self._exclusive[id(raw)]

    def _expand(self, start: _Branch) -> Schema:
        todo, seen, steps = [start], set(), 0
        choices: list[tuple[int, ...]] = []
        while todo and steps <= MAX_STEPS:
            parts, unions = todo.pop()
            # A circle of unions comes back to where it has been, if perhaps in another order.
            if (place := frozenset(parts + unions)) in seen:
                continue
            seen.add(place)
            if not unions:
                choices.append(parts)
                steps += sum(1 + len(_list(self._raw[part], "enum")) for part in parts)
            for option in reversed(self._raw[unions[0]] if unions else ()):
                branch, taken = self._gather((parts, unions[1:]), [option])
                todo.append(branch)
                if (steps := steps + taken) > MAX_STEPS:
                    break
        if steps > MAX_STEPS:
            self._spend(math.inf)
            choices = [start[0]]
        if shapes := [shape for parts in choices for shape in self._shapes_of(parts)]:
            return Schema(shapes, steps)
        stated = (stated_kinds(self._raw[part]) for parts in choices for part in parts)
        kinds = next(filter(None, stated), [UNSTATED])
        return Schema((Shape(self.read, kind) for kind in kinds), steps, impossible=bool(choices))

    def _shapes_of(self, ids: tuple[int, ...]) -> list[Shape]:
        if ids not in self._shapes:
            parts = [self._raw[part] for part in ids]
            self._spend(sum(len(_list(part, "enum")) for part in parts))
            self._shapes.setdefault(ids, shapes_of(parts, self.read))
        return self._shapes[ids]

    def _id(self, raw: Any) -> int:
        self._raw[id(raw)] = raw
        return id(raw)

    def _target(self, reference: Any) -> list[Any]:
        """What a JSON pointer into the root leads to. Any other reference demands nothing."""
        if not isinstance(reference, str) or reference.split("/")[0] != "#":
            return []
        found = self._root
        for step in reference.split("/")[1:]:
            step = unquote(step).replace("~1", "/").replace("~0", "~")
            if isinstance(found, LISTS) and step.isdecimal() and len(step) < 10:
                found = found[int(step)] if int(step) < len(found) else None
            else:
                found = found.get(step) if isinstance(found, dict) else None
        return [found]


def _common(raw: Any) -> Schema | None:
    """A short cut for most schemas: `false`, and those that demand nothing but one scalar type."""
    if not isinstance(raw, dict):
        return _IMPOSSIBLE if raw is False else None
    kind = raw.get("type")
    return _SCALARS.get(kind) if isinstance(kind, str) and _DEMANDING.isdisjoint(raw) else None


def _list(raw: Raw, keyword: str) -> Sequence[Any]:
    return found if isinstance(found := raw.get(keyword), LISTS) else ()


def _forbids_all(raw: Any) -> bool:
    """`false`, or `{"not": {}}`, which is how zod writes the absence of an optional value."""
    return raw is False or (
        isinstance(raw, dict) and (raw.get("not") is True or raw.get("not") == {})
    )


def _free(steps: float) -> None:
    """Parsing has no budget beyond `MAX_STEPS` for each value."""


def read_schema(schema: Any, spend: Callable[[float], None] = _free) -> Schema:
    """`spend` is told of each step of work, and of infinitely many past `MAX_STEPS`."""
    return _Reader(schema, spend).read([schema])


ANYTHING: Final = read_schema(True)
_IMPOSSIBLE: Final = read_schema(_NOTHING)
_SCALARS: Final = {
    kind: read_schema({"type": [kind]}) for kind in ONE_KIND if kind not in ("object", "array")
}


def simple_kinds(parameters: Any, key: str) -> Kinds | None:
    """A short cut for most arguments: those that are declared in place, with one type."""
    try:
        schema = parameters["properties"][key]
        if _COMBINING.isdisjoint(parameters) and _COMBINING.isdisjoint(schema):
            return ONE_KIND[schema["type"]]
    except (LookupError, TypeError, AttributeError):
        pass
    return None
