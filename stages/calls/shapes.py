"""The JSON types, and what several schemas (no unions or references) demand of one value."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, Final, TypeAlias

import msgspec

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
_TEXT: Final = frozenset({"string"})


class Kinds(msgspec.Struct, frozen=True):
    """Allowed types, with "any" for a word that names none; and the string constants allowed."""

    types: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()
    only_words: bool = False
    """No string is allowed but those constants."""

    @property
    def only_text(self) -> bool:
        return self.types <= _TEXT


ONE_KIND: Final = {name: Kinds(frozenset({name})) for name in _TYPES_OF_VALUES.values()}
NOT_TEXT: Final = Kinds(frozenset(ONE_KIND) - _TEXT)


def json_type(value: object) -> str:
    return _TYPES_OF_VALUES.get(type(value), "any")


def type_named(word: object) -> str:
    if isinstance(word, str) and word in ONE_KIND:
        return word
    name = word.strip().lower() if isinstance(word, str) else "null" if word is None else ""
    if name.startswith(("int", "uint", "long", "short", "unsigned")):
        return "integer"
    return "number" if name.startswith(("num", "float")) else _ALIASES.get(name, "any")


Raw: TypeAlias = dict[str, Any]
"""A schema as it was written."""
Read: TypeAlias = Callable[[Sequence[Any]], "Schema"]
"""Reads schemas that all apply to one value."""
End: TypeAlias = tuple[Fraction | float, int]
"""An end of a range: a number, and 1 or -1 for just above or just below it, or 0 for itself."""

LISTS: Final = (list, tuple)
UNSTATED: Final = ""
"""The kind of a shape whose schemas say nothing of its type."""

MAX_STEPS: Final = 100_000
"""The work that one value's alternatives may take. Past it, the value's unions are not read."""

_MAX_EXCLUSIVE: Final = 16
_IMPLIED: Final = {
    **dict.fromkeys(("properties", "additionalProperties", "patternProperties"), "object"),
    **dict.fromkeys(("items", "prefixItems"), "array"),
}
KEYWORDS: Final = frozenset(_IMPLIED).union(
    ("type", "enum", "const", "required", "propertyNames", "minItems", "maxItems"),
    ("minProperties",),
    ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    ("minLength", "maxLength", "pattern", "format"),
)
"""The keywords that shapes read. A value of the wrong type under one of them is passed over."""
_BESIDES_TYPE: Final = KEYWORDS - {"type"}


class Shape:
    """One alternative of a schema: a kind of value, and all that is demanded of it."""

    def __init__(self, read: Read, kind: str, parts: Sequence[Raw] = ()) -> None:
        self._read, self.kind, self.parts = read, kind, parts
        self.constants: list[Any] = []
        """The only values allowed, if there are any. They are never objects or arrays."""
        self._members: dict[str | None, Schema] = {}

    @property
    def plain(self) -> bool:
        """Every value of the kind fits."""
        return all(map(_BESIDES_TYPE.isdisjoint, self.parts))

    def stated(self, keyword: str, *types: type) -> list[Any]:
        return [part[keyword] for part in self.parts if type(part.get(keyword)) in types]

    @cached_property
    def range(self) -> tuple[End, End]:
        low, high = max(self._ends("Minimum", 1)), min(self._ends("Maximum", -1))
        if self.kind == "integer" and low[0] != -math.inf:
            low = (math.floor(low[0]) + 1 if low[1] else math.ceil(low[0]), 0)
        if self.kind == "integer" and high[0] != math.inf:
            high = (math.ceil(high[0]) - 1 if high[1] else math.floor(high[0]), 0)
        return low, high

    def _ends(self, word: str, inward: int) -> Iterator[End]:
        yield -inward * math.inf, 0
        for part in self.parts:
            exclusive = part.get(f"exclusive{word}")  # a number, or in draft 4 a switch
            for value, is_open in ((part.get(word.lower()), exclusive is True), (exclusive, True)):
                if _is_number(value):
                    yield _exact(value), inward * is_open

    def size(self, unit: str) -> tuple[int, int | None]:
        """The least and the greatest "Length", "Items" or "Properties"."""
        if not any("min" + unit in part or "max" + unit in part for part in self.parts):
            return 0, None
        least, most = (
            [int(n) for n in self.stated(end + unit, int, float) if _is_number(n) and n >= 0]
            for end in ("min", "max")
        )
        return max(least, default=0), min(most, default=None)

    @cached_property
    def required(self) -> dict[str, None]:
        lists = self.stated("required", *LISTS)
        return dict.fromkeys(key for keys in lists for key in keys if isinstance(key, str))

    @cached_property
    def keys(self) -> dict[str, None]:
        """The declared keys in their order, then those that are only required."""
        declared = (key for keys in self.stated("properties", dict) for key in keys)
        return dict.fromkeys(key for key in declared if isinstance(key, str)) | self.required

    @property
    def needs_any_key(self) -> bool:
        """No key is required, and yet the object may not be empty."""
        return not self.required and self.size("Properties")[0] > 0

    def declares(self, key: str | None) -> bool:
        return any(key in keys for keys in self.stated("properties", dict))

    def member(self, key: str | None) -> "Schema":
        if key in self._members:
            return self._members[key]
        if not self.declares(key):
            return self.others
        unmatched = (part for part in self.parts if not part.get("patternProperties"))
        others = [p.get("additionalProperties") for p in unmatched if key not in _map(p)]
        declared = [keys[key] for keys in self.stated("properties", dict) if key in keys]
        return self._members.setdefault(key, self._read(declared + others))

    @cached_property
    def others(self) -> "Schema":
        """The value of an undeclared key. Patterns are never run, so any of them may apply."""
        schemas = []
        for part in self.parts:
            matched = list(_map(part, "patternProperties").values())
            other = part.get("additionalProperties", not matched)
            schemas.append({"anyOf": [*matched, other]} if matched else other)
        return self._read(schemas)

    @cached_property
    def other_keys(self) -> "Schema":
        """What an undeclared key may be."""
        schemas = [{"type": "string"}, *self.stated("propertyNames", dict)]
        for part in self.parts:
            patterns = [{"pattern": pattern} for pattern in _map(part, "patternProperties")]
            if patterns and part.get("additionalProperties", False) is False:
                schemas.append({"anyOf": patterns})
        return self._read(schemas)

    @property
    def positions(self) -> int:
        """How many leading items have a schema of their own."""
        return max((len(_items(part)[0]) for part in self.parts), default=0)

    def item(self, index: int) -> "Schema":
        items = map(_items, self.parts)
        return self._read([first[index] if index < len(first) else rest for first, rest in items])

    def admits(self, value: Any = None) -> bool:
        """Whether the bounds leave room for `value`, or without one, for any value."""
        if self.kind in ("integer", "number"):
            low, high = self.range
            return low <= (low if value is None else (_exact(value), 0)) <= high
        if self.kind in ("string", "array"):
            least, most = self.size("Length" if self.kind == "string" else "Items")
            size = least if value is None else len(value)
            return least <= size and (most is None or size <= most)
        return True


class Schema:
    """What one value may be."""

    def __init__(self, shapes: Iterable[Shape], steps: int = 0, impossible: bool = False) -> None:
        self.shapes = list(dict.fromkeys(shapes))
        self.impossible = impossible
        """No value fits. The shapes are then just the type that was stated first."""
        self._steps = steps
        self._members: dict[str | None, Schema] = {}

    @cached_property
    def kinds(self) -> Kinds:
        types = {shape.kind for shape in self.shapes}
        if UNSTATED in types and len(types) > 1:
            types |= {"string", "any"}
        strings = [shape for shape in self.shapes if shape.kind == "string"]
        words = frozenset(word for shape in strings for word in shape.constants)
        only_words = bool(words) and all(shape.constants for shape in strings)
        return Kinds(frozenset(types - {UNSTATED}), words, only_words)

    @cached_property
    def keys(self) -> dict[str, None]:
        """The keys that any alternative names."""
        return dict.fromkeys(key for shape in self.shapes for key in shape.keys)

    @cached_property
    def required(self) -> list[str]:
        """The keys that no object can do without."""
        objects = [shape for shape in self.shapes if shape.kind in ("object", "any", UNSTATED)]
        return [key for key in self.keys if objects and all(key in s.required for s in objects)]

    def member(self, key: str | None) -> "Schema":
        """The value of `key`, in whichever alternatives say something of it. None is undeclared."""
        key = key if key in self.keys else None
        if key not in self._members:
            self._members[key] = _union((s.member(key), s.declares(key)) for s in self.shapes)
        return self._members[key]

    def item(self, index: int) -> "Schema":
        return _union((shape.item(index), True) for shape in self.shapes if shape.kind == "array")


def _union(schemas: Iterable[tuple[Schema, bool]]) -> Schema:
    """Each schema comes with whether it was declared. One that was not counts only if typed."""
    found: dict[Schema, None] = {}
    steps = 0
    for schema, declared in schemas:
        if schema not in found:
            steps += schema._steps
            if declared or schema.kinds.types:
                found[schema] = None
            if steps > MAX_STEPS:
                break
    possible = [schema for schema in found if not schema.impossible] or found
    return Schema(shape for schema in possible for shape in schema.shapes)


def shapes_of(parts: Sequence[Raw], read: Read) -> list[Shape]:
    """A shape for each kind that all of `parts` allow; none if they contradict one another."""
    stated = [kinds for kinds in map(stated_kinds, parts) if kinds]
    known = [kinds for kinds in stated if "any" not in kinds]
    kinds = [
        k for k in dict.fromkeys(k for ks in known for k in ks) if all(_is(k, ks) for ks in known)
    ]
    lists = [values for values in map(_constants, parts) if values is not None]
    if not lists:
        if not known:
            implied = [_IMPLIED[word] for part in parts for word in part if word in _IMPLIED]
            kinds = stated[0] if stated else list(dict.fromkeys(implied)) or [UNSTATED]
        return [shape for kind in kinds if (shape := Shape(read, kind, parts)).admits()]

    shapes: dict[object, Shape] = {}
    allowed = [set(map(_identity, values)) for values in lists[1:]]
    for value in lists[0]:
        kind = json_type(value)
        if (known and not _is(kind, kinds)) or any(_identity(value) not in a for a in allowed):
            continue
        if kind in ("object", "array"):
            shapes[id(value)] = Shape(read, kind, [_schema_of(value)])
        elif (shape := shapes.get(kind) or Shape(read, kind, parts)).admits(value):
            shapes.setdefault(kind, shape).constants.append(value)
    return list(shapes.values())


def exclusive_options(raw: Raw, options: Sequence[Any]) -> Sequence[Any]:
    """The options of a `oneOf`. Where it says "this key or that", each forbids the other's."""
    demands = [
        option.get("required")
        if isinstance(option, dict) and option.keys() <= {"required", "title", "description"}
        else None
        for option in options[: _MAX_EXCLUSIVE + 1]
    ]
    lists = [d for d in demands if isinstance(d, LISTS) and all(isinstance(k, str) for k in d)]
    if len(options) > _MAX_EXCLUSIVE or len(lists) != len(options):
        return options
    sets, exclusive = [set(keys) for keys in lists], []
    for keys, own in zip(lists, sets, strict=True):
        # A key that is all that another option lacks would make two options fit.
        lacking = (key for other in sets if len(rest := other - own) == 1 for key in rest)
        absent = {key: False for key in lacking if key in _map(raw)}
        exclusive.append({"required": keys} | ({"properties": absent} if absent else {}))
    return exclusive


def stated_kinds(part: Raw) -> list[str]:
    words = part.get("type") or []
    return list(dict.fromkeys(map(type_named, words if isinstance(words, LISTS) else [words])))


def _is(kind: str, kinds: Sequence[str]) -> bool:
    return kind in kinds or (kind == "integer" and "number" in kinds)


def _constants(part: Raw) -> list[Any] | None:
    values = [part["const"]] if "const" in part else part.get("enum")
    if not isinstance(values, LISTS):
        return None
    kinds = stated_kinds(part)
    fitting = []
    for value in values:
        if isinstance(value, float) and value.is_integer() and "integer" in kinds:
            value = int(value)
        is_json = _is_number(value) or json_type(value) not in ("number", "any")
        if is_json and (not kinds or "any" in kinds or _is(json_type(value), kinds)):
            fitting.append(value)
    # An enum with no value of its own type is a slip, such as an array's meant for its items.
    return None if values and not fitting else fitting


def _identity(value: Any) -> object:
    """Equal for equal scalars, and for any two objects or arrays."""
    return type(value) if isinstance(value, dict | list) else (isinstance(value, bool), value)


def _schema_of(value: Any) -> Raw:
    """The schema that only this object or array fits."""
    if isinstance(value, list):
        return {
            "items": [{"const": v} for v in value],
            "minItems": len(value),
            "maxItems": len(value),
        }
    members = {key: {"const": member} for key, member in value.items()}
    return {"properties": members, "required": list(value), "additionalProperties": False}


def _map(part: Raw, keyword: str = "properties") -> Raw:
    return found if isinstance(found := part.get(keyword), dict) else {}


def _items(part: Raw) -> tuple[Sequence[Any], Any]:
    """The schemas of the leading items, and that of the rest."""
    if isinstance(items := part.get("items"), LISTS):
        return items, part.get("additionalItems")
    return first if isinstance(first := part.get("prefixItems"), LISTS) else (), items


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _exact(number: Any) -> Fraction:
    """The number as it was written: 0.1 is a tenth."""
    return Fraction(repr(number) if isinstance(number, float) else number)
