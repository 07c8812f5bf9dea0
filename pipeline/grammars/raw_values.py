"""Grammars for tagged arguments, in which a string is raw text and any other value is JSON.

Where a tag does not state its value's type, the parser gives it one by the schema. There a string
must not look like another of the allowed types, unless any value of that type would fit too.

Values may also be nested elements, each with its key for a tag.
A value's rule takes in the marker that begins its closing tag, and a key's rule the end of its tag,
because xgrammar matches text much faster in a rule that also holds its end.

No grammar can demand that free text be repeated. So the closing tag of an undeclared key may name
any other undeclared key, and the parser then aborts the call.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final

from unspool.grammars import tags
from unspool.grammars.ebnf import INTEGER, Rules, reference
from unspool.grammars.literal_values import (
    ONLY_VALUES,
    ORDERS,
    Form,
    Literals,
    Notation,
    forms,
    is_open,
    members,
    objects,
)
from unspool.grammars.quoting import Quoting
from unspool.grammars.strings import Strings, Text
from unspool.requests.chat_request import Json
from unspool.stages.calls.schema import ANYTHING, read_schema
from unspool.stages.calls.shapes import Kinds, Schema, Shape

LOOKS: Final = {
    "null": "null",
    "boolean": "[Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]",
    "integer": "-?(0|[1-9][0-9]*)",
    "number": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?",
    "object": r'\s*\{\s*("[\s\S]*)?\}\s*',
    "array": r'\s*\[\s*((["[{0-9-]|true|false|null)[\s\S]*)?\]\s*',
}
"""The text that the parser may read as each kind of value."""


@dataclass(frozen=True)
class TaggedSpelling:
    argument: Callable[[Json, str, Json], Json]
    """The node for one argument, given its key's node, its value's kind and its value's node."""
    escape_key: Callable[[str], str]
    not_in_keys: str
    """Characters that an undeclared key cannot hold."""
    excludes: tuple[str, ...]
    """What a value must not hold."""
    states_types: bool
    """The tag says whether its value is a string."""

    @cached_property
    def raw(self) -> Quoting:
        return Quoting("", "", excludes=self.excludes)


class RawValues:
    """The arguments of one tool. `json` writes the values that are not strings."""

    def __init__(self, parameters: Schema, spelling: TaggedSpelling, json: Literals) -> None:
        self._parameters, self._spelling, self._json = parameters, spelling, json
        self._rules = json.rules
        self._raw = spelling.raw
        self._made: dict[tuple[Schema, Kinds | None], dict[str, Json]] = {}

    def arguments(self) -> Json:
        choices: list[Json] = []
        for shape in objects(self._parameters):
            declared = {key: self._named(key, schema) for key, schema in members(shape).items()}
            other = self._other_key(shape, shape.others) if is_open(shape, arguments=True) else None
            if shape.needs_any_key and (other or any(declared.values())):
                choices += self._at_least_one({k: n for k, n in declared.items() if n}, other)
                continue
            rest = self._any_number(other)
            # With no rules so far, the nodes are small, and xgrammar shares them among tools.
            share = self._rules.share if self._rules else lambda node: node
            nodes = {
                key: share(node if key in shape.required else tags.optional(node))
                for key, node in declared.items()
                if node
            }
            for keys in dict.fromkeys(tuple(order(nodes, shape.required)) for order in ORDERS):
                choices.append(tags.sequence(*map(nodes.__getitem__, keys), rest))
        return tags.any_of(choices)

    def any_arguments(self) -> Json:
        """Any keys in any order, so long as the parser can type their values."""
        other = self._other_key(ANYTHING.shapes[0], ANYTHING)
        return self._any_number(other) or tags.sequence()

    def _any_number(self, argument: Json | None) -> Json | None:
        return argument and self._rules.share(tags.star(argument))

    def _at_least_one(self, declared: dict[str, Json], other: Json | None) -> Iterator[Json]:
        """Optional arguments that are not all left out, in each order of their keys."""
        share = self._rules.share
        nodes = {key: share(node) for key, node in declared.items()}
        for keys in dict.fromkeys(tuple(order(nodes, ())) for order in ORDERS):
            # From the last key back, `rest` is any of the arguments from there on, or none.
            rest = self._any_number(other)
            choices = [tags.sequence(other, rest)] if other else []
            for key in reversed(keys):
                choices.append(tags.sequence(nodes[key], rest))
                rest = share(tags.sequence(tags.optional(nodes[key]), rest))
            yield tags.any_of(choices)

    def _named(self, key: str, schema: Schema) -> Json | None:
        written = self._raw.spellings(self._spelling.escape_key(key))
        return self._argument(tags.const(written[0]), key, schema) if written else None

    def _other_key(self, shape: Shape, schema: Schema) -> Json | None:
        """An undeclared argument. Keys that other alternatives declare are typed as those say."""
        spelling, known = self._spelling, self._parameters.keys
        keys = dict.fromkeys(key for names in shape.other_keys.shapes for key in names.constants)
        free = [names for names in shape.other_keys.shapes if not names.constants]
        keys |= known if free else {}
        choices = [self._named(key, schema) for key in keys if key not in shape.keys]
        taken = dict.fromkeys([*known, *map(spelling.escape_key, known)])
        quoting = replace(self._raw, forbidden=spelling.not_in_keys + "\n")
        for names in free:
            name = self._json.strings.unclosed(Text.of(names).as_key(taken, r"^\S"), quoting)
            choices.append(self._argument(name, None, schema))
        found = [choice for choice in choices if choice]
        return tags.any_of(found) if found else None

    def _argument(self, name: Json, key: str | None, schema: Schema) -> Json:
        kinds = None if self._spelling.states_types else self._parameters.member(key).kinds
        if (schema, kinds) not in self._made:
            by_kind: dict[str, list[Json]] = {}
            for kind, node in self._values(forms(schema), kinds):
                by_kind.setdefault(kind, []).append(node)
            self._made[schema, kinds] = {
                kind: nodes[0] if len(nodes) == 1 else self._rules.share(tags.any_of(nodes))
                for kind, nodes in by_kind.items()
            }
        values = self._made[schema, kinds].items()
        return tags.any_of(self._spelling.argument(name, kind, node) for kind, node in values)

    def _values(self, choices: list[Form], kinds: Kinds | None) -> Iterator[tuple[str, Json]]:
        """`kinds` are those that the parser will look for, if it is left to."""
        unlike = ""
        if kinds is not None and kinds.only_text:
            choices = [form for form in choices if form[1] == "string"] or choices
        elif kinds is not None:
            if kinds.types.isdisjoint({"string", "any"}):
                choices = [form for form in choices if form[1] != "string"] or choices
            looked_for = LOOKS.keys() if "any" in kinds.types else kinds.types
            harmless = {kind for shape, kind in choices if shape.plain}
            harmless |= {"integer"} if "number" in harmless else set()
            unlike = "|".join(LOOKS[k] for k in LOOKS if k in looked_for and k not in harmless)
        for shape, kind in choices:
            if kind == "string":
                yield kind, self._string(shape, unlike)
            else:
                yield kind, self._other(shape, kind, kinds)

    def _string(self, shape: Shape, unlike: str) -> Json:
        free = tags.text(self._raw.excludes)
        if shape.constants:
            words = (text for word in shape.constants for text in self._raw.spellings(word))
            return self._rules.later(
                (shape, "raw"), lambda: tags.any_of([*map(tags.const, words)] or [free])
            )
        text = Text.of(shape)._replace(unlike=unlike and f"^({unlike})$")
        return free if text == Text() else self._json.strings.unclosed(text, self._raw)

    def _other(self, shape: Shape, kind: str, kinds: Kinds | None) -> Json:
        if kind in ONLY_VALUES:
            values = shape.constants or ONLY_VALUES[kind]
            words = [word for value in values for word in self._json.spellings(value)]
            # Some templates write scalars as Python does. Beside a string, None would be one.
            if kinds is not None and (kind == "boolean" or "string" not in kinds.types):
                words += map(repr, values)
            return tags.any_of(map(tags.const, words))
        if shape.plain and kind in ("integer", "number"):
            return INTEGER if kind == "integer" else self._json.scalar(shape, kind)
        return self._json.form((shape, kind))


_SCALARS: Final = ("null", "boolean", "integer", "number")


@dataclass(frozen=True, kw_only=True)
class ElementSpelling:
    opening: str
    closing: str
    tag_end: str
    item: str
    excludes: tuple[str, ...]
    """What raw text must not hold."""
    not_in_keys: str
    """Characters that an undeclared key cannot hold."""
    reserved: Sequence[str]
    """What an undeclared key cannot be."""
    check_key: Callable[[str], None]
    """Raises if a declared key cannot be written."""


class ElementValues(Literals):
    def __init__(self, rules: Rules, strings: Strings, spelling: ElementSpelling) -> None:
        self._spelling = spelling
        self._raw = Quoting("", spelling.closing, excludes=spelling.excludes)
        super().__init__(rules, strings, Notation(quotings=[self._raw]))

    def any_arguments(self, parameters: Schema) -> Json:
        """Any keys in any order, so long as the parser can type their values."""
        [free] = self._free_keys(Text(), parameters.keys)
        choices = [self.member(free, self.value(ANYTHING))]
        for shape in objects(parameters):
            for key, schema in members(shape).items():
                if (types := schema.kinds.types) <= {"string", *_SCALARS}:
                    schema = read_schema({"type": sorted(types)} if types else True)
                [name] = self._key_spellings(key)
                choices.append(self.member(tags.const(name), self.value(schema)))
        return tags.star(self.rules.share(tags.any_of(choices)))

    def value(self, schema: Schema) -> Json:
        """A string must not look like another allowed type, unless any such value would fit."""
        if schema not in self._made:
            choices = forms(schema)
            harmless = {kind for shape, kind in choices if shape.plain}
            harmless |= {"integer"} if "number" in harmless else set()
            unlike = "|".join(LOOKS[k] for k in _SCALARS if k in schema.kinds.types - harmless)
            nodes = (
                reference(
                    self.strings.rule(Text.of(shape)._replace(unlike=f"^({unlike})$"), self._raw)
                )
                if unlike and kind == "string" and not shape.constants
                else self.form((shape, kind))
                for shape, kind in choices
            )
            self._made[schema] = self.rules.share(tags.any_of(nodes))
        return self._made[schema]

    def scalar(self, shape: Shape, kind: str) -> Json:
        node = super().scalar(shape, kind)
        return node if kind == "string" else tags.sequence(node, self._spelling.closing)

    @cached_property
    def separator(self) -> Json:
        return tags.const("")

    def member(self, key: Json, value: Json) -> Json:
        return tags.sequence(self._spelling.opening, key, value, key)

    def item(self, value: Json) -> Json:
        return self.member(tags.const(self._spelling.item + self._spelling.tag_end), value)

    def enclose(self, kind: str, content: Json | None, may_be_empty: bool) -> Json:
        content = tags.optional(content) if content and may_be_empty else content
        return tags.sequence(content, self._spelling.closing)

    def _key_spellings(self, key: str) -> list[str]:
        self._spelling.check_key(key)
        return [key + self._spelling.tag_end]

    def _free_keys(self, text: Text, declared: Collection[str]) -> Iterator[Json]:
        spelling = self._spelling
        # A key must not turn its opening marker into a closing one, as "/" would.
        first = re.escape(spelling.closing.removeprefix(spelling.opening)[0])
        quoting = Quoting("", spelling.tag_end, spelling.not_in_keys + "\n")
        key = text.as_key([*declared, *spelling.reserved], f"^([^{first}]|$)")
        yield reference(self.strings.rule(key, quoting))
