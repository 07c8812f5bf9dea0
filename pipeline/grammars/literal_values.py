"""Grammars for values that are written as literals: JSON's, Python's, or with a marker for a quote.

`Literals` walks a schema and is the same for all of them. What differs is a `Notation`, or for a
syntax that is not made of brackets and commas, the methods `member`, `item` and `enclose`.
"""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final, TypeAlias

from unspool.grammars import tags
from unspool.grammars.ebnf import Rules, reference, repeat
from unspool.grammars.number_ranges import numbers
from unspool.grammars.quoting import Quoting
from unspool.grammars.strings import Strings, Text
from unspool.requests.chat_request import Json
from unspool.stages.calls.schema import ANYTHING
from unspool.stages.calls.shapes import UNSTATED, Schema, Shape

KINDS: Final = ("string", "number", "boolean", "null", "object", "array")
ONLY_VALUES: Final[dict[str, list[Any]]] = {"boolean": [True, False], "null": [None]}
MAX_WHITESPACE: Final = 64
_MAX_ITEMS: Final = 10_000

Order: TypeAlias = Callable[[Collection[str], Collection[str]], list[str]]
ORDERS: Final[tuple[Order, ...]] = (
    lambda keys, required: list(keys),
    lambda keys, required: sorted(keys),
    lambda keys, required: sorted(keys, key=lambda key: (key not in required, key)),
)
"""Models write keys in the order that their prompt shows: declared, sorted, or required first."""

Form: TypeAlias = tuple[Shape, str]
"""An alternative of a schema, and one kind of value that it allows."""


@dataclass(frozen=True, kw_only=True)
class Notation:
    quotings: Sequence[Quoting]
    words: Mapping[bool | None, Sequence[str]] = field(default_factory=dict)
    """Spellings of true, false and null, besides JSON's."""
    indented: bool = False
    """Whitespace may stand inside brackets. Otherwise one space may follow a comma or a colon."""
    bare_keys: tuple[Quoting, str] | None = None
    """What a key without quotes cannot hold, and the pattern of an undeclared one."""
    colon: str = ":"
    orders: Sequence[Order] = ORDERS


def forms(schema: Schema) -> list[Form]:
    """If no value fits `schema`, those that come nearest: a grammar must allow something."""
    shapes = [shape for shape in schema.shapes if _possible(shape)] or schema.shapes
    return [
        (s, kind) for s in shapes for kind in (KINDS if s.kind in ("any", UNSTATED) else [s.kind])
    ]


def objects(schema: Schema) -> list[Shape]:
    """The alternatives of a tool's parameters, which are an object whatever they say."""
    return [shape for shape, kind in forms(schema) if kind == "object"] or ANYTHING.shapes


def members(shape: Shape) -> dict[str, Schema]:
    """The declared keys that can be given."""
    found = {key: shape.member(key) for key in shape.keys}
    return {k: value for k, value in found.items() if not value.impossible or k in shape.required}


def is_open(shape: Shape, arguments: bool = False) -> bool:
    """Whether undeclared keys may be given. Where keys are declared, the schema must say so."""
    if shape.others.impossible or shape.other_keys.impossible:
        return False
    if shape.stated("additionalProperties", bool, dict) or shape.stated("patternProperties", dict):
        return True
    declared = shape.stated("properties", dict)
    return not (declared if arguments else any(declared))  # a tool with `{}` takes no arguments


def _possible(shape: Shape) -> bool:
    return shape.kind != "object" or not any(shape.member(k).impossible for k in shape.required)


class Literals:
    """The values of one schema, as references to `rules`."""

    def __init__(self, rules: Rules, strings: Strings, notation: Notation) -> None:
        self.rules, self.notation, self.strings = rules, notation, strings
        self._made: dict[Schema | Form, Json] = {}

    def value(self, schema: Schema) -> Json:
        if schema not in self._made:
            self._made[schema] = self.rules.share(tags.any_of(map(self.form, forms(schema))))
        return self._made[schema]

    def form(self, form: Form) -> Json:
        shape, kind = form
        if kind == "object":
            return self.rules.later(form, lambda: self.enclose(kind, *self.members(shape)))
        if kind == "array":
            return self.rules.later(form, lambda: self.enclose(kind, *self._items(shape)))
        if form not in self._made:
            self._made[form] = self.rules.share(self.scalar(shape, kind))
        return self._made[form]

    def scalar(self, shape: Shape, kind: str) -> Json:
        values = shape.constants or ONLY_VALUES.get(kind, [])
        if written := [text for value in values for text in self.spellings(value)]:
            return tags.any_of(map(tags.const, written))
        if kind != "string":
            return tags.regex(numbers(*shape.range, whole=kind == "integer"))
        text = Text.of(shape)
        return tags.any_of(reference(self.strings.rule(text, q)) for q in self.notation.quotings)

    def spellings(self, value: Any) -> list[str]:
        if isinstance(value, str):
            return [text for quoting in self.notation.quotings for text in quoting.spellings(value)]
        if value is None or isinstance(value, bool):
            return [json.dumps(value), *self.notation.words.get(value, ())]
        return [repr(value), repr(value).removesuffix(".0")]

    @cached_property
    def space(self) -> Json:
        if not self.notation.indented:
            return self.rules.share(tags.optional(tags.const(" ")))
        # Saying what can follow spares xgrammar from trying every word that begins with a space.
        body = rf'Regex("[ \\t\\n\\r]{{0,{MAX_WHITESPACE}}}") (= [\]\["{{}}0-9tfn\-])'
        return reference(self.rules.rule(body))

    @cached_property
    def separator(self) -> Json:
        # In a rule of its own, or xgrammar would look through all later keys at each comma.
        return self.rules.share(tags.sequence(",", self.space))

    def member(self, key: Json, value: Json) -> Json:
        return tags.sequence(key, self.notation.colon, self.space, value)

    def item(self, value: Json) -> Json:
        return value

    def enclose(self, kind: str, content: Json | None, may_be_empty: bool) -> Json:
        opening, closing = "{}" if kind == "object" else "[]"
        space = self.space if self.notation.indented else None
        content = content and tags.sequence(content, space)
        content = tags.optional(content) if content and may_be_empty else content
        return tags.sequence(opening, space, content, closing)

    def arguments(self, parameters: Schema, values: "Literals | None" = None) -> Json:
        """A tool's arguments, with no brackets around them."""
        choices = []
        for shape in objects(parameters):
            some, may_be_empty = self.members(shape, values, arguments=True)
            choices += [some] * bool(some) + [tags.const("")] * may_be_empty
        return tags.any_of(filter(None, choices))

    def members(
        self, shape: Shape, values: "Literals | None" = None, arguments: bool = False
    ) -> tuple[Json | None, bool]:
        """One or more members, if there can be any; and whether none will do."""
        values, share = values or self, self.rules.share
        declared = {
            key: share(self.member(tags.any_of(map(tags.const, names)), values.value(schema)))
            for key, schema in members(shape).items()
            if (names := self._key_spellings(key))
        }
        others = None
        if is_open(shape, arguments) and (free := list(self._other_keys(shape))):
            other = share(tags.any_of(self.member(key, values.value(shape.others)) for key in free))
            others = share(tags.sequence(other, tags.star(tags.sequence(self.separator, other))))
        orders = dict.fromkeys(
            tuple(order(declared, shape.required)) for order in self.notation.orders
        )
        choices = []
        for keys in orders:
            # From the last key back, `rest` is one or more of the members from there on.
            rest, needed = others, False
            for key in reversed(keys):
                first = self._followed(declared[key], rest, needed)
                skipped = [rest] if rest and key not in shape.required else []
                rest = share(tags.any_of([first, *skipped]))
                needed = needed or key in shape.required
            choices += [rest] if rest else []
        if not choices:
            return None, True
        may_be_empty = declared.keys().isdisjoint(shape.required) and not shape.needs_any_key
        return tags.any_of(choices), may_be_empty

    def _followed(self, first: Json, rest: Json | None, needed: bool) -> Json:
        more = rest and tags.sequence(self.separator, rest)
        return tags.sequence(first, tags.optional(more) if more and not needed else more)

    def _key_spellings(self, key: str) -> list[str]:
        bare = self.notation.bare_keys
        is_whole = key and key == key.strip()
        return self.spellings(key) + (bare[0].spellings(key) if bare and is_whole else [])

    def _other_keys(self, shape: Shape) -> Iterator[Json]:
        for names in shape.other_keys.shapes:
            for key in names.constants:
                yield from map(tags.const, () if key in shape.keys else self._key_spellings(key))
            if not names.constants:
                yield from self._free_keys(Text.of(names), shape.keys)

    def _free_keys(self, text: Text, declared: Collection[str]) -> Iterator[Json]:
        for quoting in self.notation.quotings:
            yield reference(self.strings.rule(text.as_key(declared), quoting))
        if self.notation.bare_keys:
            quoting, pattern = self.notation.bare_keys
            yield self.strings.unclosed(text.as_key(declared, pattern), quoting)

    def _items(self, shape: Shape) -> tuple[Json | None, bool]:
        """One or more items, if there can be any; and whether none will do."""
        least, most = shape.size("Items")
        least, most = min(least, _MAX_ITEMS), None if most is None or most > _MAX_ITEMS else most
        items = [shape.item(index) for index in range(shape.positions + 1)]
        ends = [index for index, item in enumerate(items) if item.impossible]
        if ends or most is not None:
            most = max(least, min(ends[:1] + ([] if most is None else [most])))
        count = len(items) if most is None else min(len(items), most)
        rest = None
        for index in reversed(range(count)):
            item = self.item(self.value(items[index]))
            if index == len(items) - 1 and most != count:
                more = repeat(
                    tags.sequence(self.separator, item),
                    max(least - count, 0),
                    most and most - count,
                )
                rest = tags.sequence(item, more)
            else:
                rest = self.rules.share(self._followed(item, rest, index + 1 < least))
        return rest, not least
