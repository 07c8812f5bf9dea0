"""Grammars for values that are written as nested elements, each with its key for a tag.

A value's rule takes in the marker that begins its closing tag, and a key's rule the end of its tag,
because xgrammar matches text much faster in a rule that also holds its end.

No grammar can demand that free text be repeated. So the closing tag of an undeclared key may name
any other undeclared key, and the parser then aborts the call.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from unspool.grammars import tags
from unspool.grammars.ebnf import Rules, reference
from unspool.grammars.literal_values import Literals, Notation, forms, members, objects
from unspool.grammars.quoting import Quoting
from unspool.grammars.raw_values import LOOKS
from unspool.grammars.strings import Strings, Text
from unspool.requests.chat_request import Json
from unspool.stages.calls.schema import ANYTHING, read_schema
from unspool.stages.calls.shapes import Schema, Shape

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

    @property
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
