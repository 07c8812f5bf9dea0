"""Reads calls that are a name and then arguments in brackets, written as literals."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Final

from unspool.events import Code, Diagnostic, Marker, Role
from unspool.events.lexical import GAP, HEADER
from unspool.stages.calls.json_text import check_names
from unspool.stages.calls.reader import Found, Reader, ReadHeader, header_from, malformed
from unspool.stages.calls.shapes import Kinds, Schema
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.calls.transcoder import Transcoder, is_scalar
from unspool.stages.limits import Limits


@dataclass(slots=True)
class _Bracket:
    is_list: bool
    key: str = ""
    index: int = 0
    schema: Schema | None = None
    """That of the list or object itself, once it has been needed."""
    items: dict[int, Schema] = field(default_factory=dict)


class Brackets:
    """Tells what the tool declares for the next value. Most calls never need its schema read."""

    def __init__(self, tools: Toolbox, tool: str) -> None:
        self._tools, self._tool = tools, tool
        self._open: list[_Bracket] = []

    @property
    def in_list(self) -> bool:
        return bool(self._open) and self._open[-1].is_list

    def follow(self, word: str, char: str) -> None:
        """Take a piece of punctuation that has proved valid, and the word before it."""
        if char in "{[(":
            self._open.append(_Bracket(is_list=bool(self._open) and char != "{"))
        elif char in "}])":
            self._open.pop()
        elif char == ",":
            self._open[-1].index += 1
        else:
            self._open[-1].key = word

    @property
    def declared(self) -> Collection[str]:
        """The keys of the innermost object."""
        return self._innermost().keys

    def kinds(self) -> Kinds:
        """Those of the next value."""
        if len(self._open) == 1:
            return self._tools.kinds(self._tool, self._open[0].key)
        return _inside(self._open[-1], self._innermost()).kinds

    def _innermost(self) -> Schema:
        schema, outer = self._tools.schema(self._tool), None
        for bracket in self._open:
            if bracket.schema is None:
                bracket.schema = schema if outer is None else _inside(outer, schema)
            schema, outer = bracket.schema, bracket
        return schema


def _inside(bracket: _Bracket, schema: Schema) -> Schema:
    if not bracket.is_list:
        return schema.member(bracket.key)
    index = min(bracket.index, max((shape.positions for shape in schema.shapes), default=0))
    if index not in bracket.items:
        bracket.items[index] = schema.item(index)
    return bracket.items[index]


_ENDS_OF_VALUES: Final = frozenset('"}])')
_value_then_key = re.compile(r"([^\s;]+)[\s;]+([^\s;]+)").fullmatch
_has_leading_zero = re.compile(r"0[0-9]").match
_LONGEST_BARE_TEXT: Final = 2048
_NULLS: Final = ("null", "None")
_TEXT_OR_NULL: Final = frozenset({"string", "null"})


class LiteralReader(Reader):
    """Hands the pieces to a `Transcoder`, which is strict, and mends their slips on the way.

    `assign` is what belongs between an argument's key and its value.
    """

    def __init__(
        self,
        tools: Toolbox,
        limits: Limits,
        opening: Marker,
        *,
        read_header: ReadHeader,
        assign: str,
    ) -> None:
        self._tools, self._read_header, self._assign = tools, read_header, assign
        self._transcoder = Transcoder(limits.nesting)
        self._brackets = Brackets(tools, "")
        self._buffer: list[str] = []  # text outside strings
        self._parts: list[str] = []
        self._previous = ""  # the latest punctuation, or a quote
        self._string_at = 0  # where the latest string begins among the parts
        self._after_bare_text = False
        self._wrapper = ""  # in `f({...})`, the latest of the two inner braces

    @property
    def whole(self) -> bool:
        return self._transcoder.whole and not "".join(self._buffer).strip()

    def text(self, text: str, channel: str) -> str:
        if not self._transcoder.in_string:
            self._buffer.append(text)
            return ""
        self._parts.append(fragment := self._transcoder.text(text))
        return fragment

    def marker(self, marker: Marker) -> Found:
        word, self._buffer = "".join(self._buffer), []
        if marker.channel == HEADER:
            header = header_from(word, self._read_header, self._tools)
            self._brackets, word = Brackets(self._tools, header.name), ""
            yield header
        elif marker.channel == GAP and word.strip():
            raise malformed("Text stood after the call's arguments.")
        if marker.role == Role.PUNCTUATION and self._continues_bare_text(word, marker.text):
            self._buffer = [word, marker.text]
            return
        if marker.role == Role.ESCAPE:
            pieces = [self._transcoder.escape(marker.text)]
        elif marker.role in (Role.QUOTE, Role.PUNCTUATION, Role.CALL_PAUSE):
            char = '"' if marker.role == Role.QUOTE else marker.text
            mended = list(self._mended(word.strip(), char))
            yield from (found for found in mended if not isinstance(found, str))
            pieces = [found for found in mended if isinstance(found, str)]
        else:
            return
        self._parts.append(fragment := "".join(pieces))
        yield fragment[:-1] if self._transcoder.whole else fragment

    def close(self) -> Found:
        if not self._transcoder.whole:
            raise malformed("The call's brackets were never closed.")
        yield from check_names("".join(self._parts))
        yield "}"

    def _mended(self, word: str, char: str) -> Found:
        """The JSON for a word and the punctuation or the quote after it."""
        transcoder, previous, self._previous = self._transcoder, self._previous, char
        if transcoder.in_string:
            yield transcoder.quote()
            return
        is_outermost = char in "{}:=" and transcoder.depth == 1
        if self._wrapper == "}" and (word or char not in ")}"):
            raise malformed("Text stood after the call's arguments.")
        if char == "{" and is_outermost and previous in "({" and not (word or self._wrapper):
            self._wrapper = char
            yield _slip("The arguments stood in a second pair of brackets.", char)
            return
        is_assigned, assigns = previous in (":", "="), char in (":", "=")
        begins_a_key = (assigns and bool(word)) or (char == '"' and word in ("", ";"))
        if previous in _ENDS_OF_VALUES and begins_a_key and transcoder.in_object:
            word = word.removeprefix(";").strip()
            yield from self._missing_comma()
        elif is_assigned and assigns and (found := _value_then_key(word)):
            yield from self._value(found[1], may_be_text=is_scalar(found[1]))
            word = found[2]
            yield from self._missing_comma()
        elif word and char in ",}])" and (is_assigned or self._brackets.in_list):
            yield from self._value(word)
            word = ""
        if word:
            transcoder.text(word)
        if char == '"':
            self._string_at = len(self._parts) + 1
            yield transcoder.quote()
        elif char == "}" and is_outermost and self._wrapper == "{":
            self._wrapper = char
        else:
            yield transcoder.punctuation(char)
            if assigns:
                word = word or "".join(self._parts[self._string_at :])[:-1]
                if self._after_bare_text or self._wrapper:
                    self._check_key(word, is_outermost)
                if char != (self._assign if is_outermost and not self._wrapper else ":"):
                    yield _slip("A key was followed by the wrong sign.", char)
            self._brackets.follow(word, char)

    def _check_key(self, key: str, is_outermost: bool) -> None:
        declared = self._brackets.declared
        # What looks like the next key may be the rest of a string that had no quotes.
        if self._after_bare_text and key not in declared:
            raise malformed("Where a value ends cannot be told.")
        self._after_bare_text = False
        if is_outermost and self._wrapper and declared and key not in declared:
            raise malformed("An object may be the arguments, or the value of one.")

    def _value(self, word: str, may_be_text: bool = True) -> Found:
        """Take a value that has no quotes."""
        transcoder = self._transcoder
        if may_be_text and self._is_bare_text(word):
            yield _slip("A string had no quotes.", word)
            yield transcoder.quote() + transcoder.text(word) + transcoder.quote()
            self._after_bare_text = not (self._brackets.in_list or is_scalar(word))
        else:
            transcoder.text(word)

    def _missing_comma(self) -> Found:
        yield _slip("Two arguments had no comma between them.", "")
        yield self._transcoder.punctuation(",")

    def _continues_bare_text(self, word: str, char: str) -> bool:
        """Whether a sign is part of a string with no quotes, as in a URL or a time of day."""
        if self._previous not in (":", "=") or not (char == ":" or (char == "=" and ":" in word)):
            return False
        if len(word) > _LONGEST_BARE_TEXT or len(word.split()) != 1 or ";" in word:
            return False
        may_be_a_key = word.strip().endswith(tuple(self._brackets.declared))
        return not may_be_a_key and self._is_bare_text(word + char)

    def _is_bare_text(self, word: str) -> bool:
        """Only the tool can show that a word is a string, and not a variable or a typing error."""
        # In a list, words with a space between them may be one item or several.
        if word in _NULLS or (self._brackets.in_list and len(word.split()) > 1):
            return False
        kinds = self._brackets.kinds()
        is_value = is_scalar(word) and not _has_leading_zero(word)
        return "string" in kinds.types and (not is_value or kinds.types <= _TEXT_OR_NULL)


def _slip(message: str, raw: str) -> Diagnostic:
    return Diagnostic(Code.IRREGULAR_SYNTAX, message, raw)
