"""Calls whose arguments are keys and raw values between markers."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Final

import regex

from unspool.events import RequestError, ToolCall
from unspool.formats.parts.delimited import Headed
from unspool.formats.parts.headers import Label, Pattern
from unspool.formats.parts.markers import (
    MarkerLike,
    exactly,
    lacks_text,
    marker,
    terminal_of,
    text_of,
    with_damage,
)
from unspool.formats.parts.tagged_modes import TaggedModes
from unspool.grammars import tags
from unspool.grammars.grammar_request import GrammarRequest, unwritable
from unspool.grammars.raw_values import TaggedSpelling
from unspool.identity_cache import once_per_object
from unspool.requests.chat_request import Json
from unspool.stages.calls.reader import MakeReader
from unspool.stages.calls.shapes import json_type
from unspool.stages.calls.tagged_reader import TaggedReader
from unspool.stages.lexing.modes import Mode, Rule
from unspool.stages.lexing.terminals import Terminal

_KINDS: Final = "string", "integer", "number", "boolean", "null", "array", "object"
_HOLE: Final = "\0"
CDATA: Final = "<![CDATA[", "]]>"


@dataclass(frozen=True, kw_only=True)
class Tagged(Headed):
    """`call[0]` NAME `name_end` (`key[0]` KEY `key[1]` `value[0]` VALUE `value[1]`)* `call[1]`"""

    key: tuple[MarkerLike, MarkerLike]
    value: tuple[MarkerLike | None, MarkerLike]
    """With no opening marker, a value begins where its key ends."""
    key_header: Label = field(default=Pattern())
    """What stands between the key's markers."""
    name_end: MarkerLike | None = None
    """With none, the name runs to the first key or the end of the call."""
    json_body: tuple[MarkerLike, MarkerLike] | None = None
    """Markers around all the arguments written as one JSON object, in place of keys and values."""
    bare_json: bool = False
    """The model at times writes such an object with no markers, which is read with a diagnostic."""
    empty_call: MarkerLike | None = None
    """Ends both the header and a call with no arguments."""

    def _faults(self) -> Iterator[str]:
        yield from super()._faults()
        others = self.name_end, self.empty_call, *(self.json_body or ())
        if lacks_text(*self.key, *self.value, *others):
            yield "a marker must not be empty"

    def call_modes(self, exits: tuple[Rule, ...], stops: Sequence[Terminal]) -> list[Mode]:
        return self._modes.modes(exits, stops)

    def reader(self) -> MakeReader:
        head = text_of(self.value[0] or self.key[1])
        return partial(
            TaggedReader,
            read_header=self.header.read_header,
            read_key=self.key_header.read_key,
            key_in=partial(_key_in, self._modes.key_head),
            closes_value=partial(_begins_with, self._modes.value_close.pattern),
            value_padding=head[len(head.rstrip()) :],
            brackets=self._brackets,
        )

    @cached_property
    def _brackets(self) -> tuple[str, str] | None:
        """What a value may stand in, if its markers are declared to take that in."""
        end = marker(self.value[1])
        return CDATA if CDATA[1] + end.text in map(text_of, end.tolerated) else None

    @cached_property
    def _modes(self) -> TaggedModes:
        def terminal(spelling: MarkerLike) -> Terminal:
            return terminal_of(with_damage(spelling))

        return TaggedModes(
            call_open=self.call_marks[0],
            name_end=terminal(self.name_end) if self.name_end else None,
            empty_call=terminal_of(self.empty_call) if self.empty_call else None,
            key_open=terminal(self.key[0]),
            key_close=terminal(self.key[1]),
            value_open=terminal(self.value[0]) if self.value[0] else None,
            value_close=terminal(self.value[1]),
            json_body=self.json_body and (terminal(self.json_body[0]), terminal(self.json_body[1])),
            bare_json=self.bare_json,
            spacing=self.spacing,
        )

    def write_body(self, call: ToolCall, index: int) -> str:
        key_open, key_close = map(text_of, self.key)
        value_open = "" if self.value[0] is None else self.spacing + text_of(self.value[0])
        parts = [self.header.write_header(call, index) + text_of(self.name_end)]
        for key, value in json.loads(call.arguments).items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            if self._brackets and any(bracket in text for bracket in self._brackets):
                text = text.join(self._brackets)
            head = key_open + self.key_header.write_key(key, json_type(value)) + key_close
            parts.append(head + value_open + text + text_of(self.value[1]))
        return self.spacing.join([*parts, ""])

    def _body_grammar(self, function: Json, request: GrammarRequest) -> Json:
        if self.call[1] is None:
            raise RequestError("tools", "cannot be enforced where a call has no closing marker")
        # Even with `strict: false`, a value must have a type that the parser will look for.
        arguments = request.values.tagged_arguments(
            function.get("parameters"),
            _spelling_of(self, request.markers),
            strict=function.get("strict") is not False,
        )
        header = self._header_grammar(function["name"])
        return tags.sequence(header, exactly(self.name_end), self.spacing, arguments)

    def _spelling(self, markers: Sequence[str]) -> TaggedSpelling:
        """What surrounds a key's name is found by writing one of each type."""
        around = {k: self.key_header.write_key(_HOLE, k).partition(_HOLE)[::2] for k in _KINDS}
        key_open, key_close = map(exactly, self.key)
        key_end, value_close = marker(self.key[1]).text, exactly(self.value[1])
        value_open = tags.sequence(self.spacing, exactly(self.value[0])) if self.value[0] else None

        def argument(key: Json, kind: str, value: Json) -> Json:
            head, tail = around[kind]
            label = key_open, head, key, tail, key_close
            return tags.sequence(*label, value_open, value, value_close, self.spacing)

        def escape_key(key: str) -> str:
            head, tail = around["string"]
            written = self.key_header.write_key(key, "string")
            read = self.key_header.read_key(written)
            if read is None or read.name != key or key_end in written:
                raise unwritable(key)
            return written.removeprefix(head).removesuffix(tail)

        ends = map(terminal_of, filter(None, (self.key[0], *self.value, *self.call)))
        # The parser also reads a marker that lacks its last ">", so that is excluded too.
        excludes = {text.removesuffix(">") or text for end in ends for text in end.telltales}
        initials = {key_end[0], *(t[0] for t in markers if not t[0].isalnum())}
        return TaggedSpelling(
            argument=argument,
            escape_key=escape_key,
            not_in_keys="".join(sorted({*initials, *"\"'&<>[]"})),
            excludes=tuple(sorted(excludes)),
            states_types=around["string"] != around["number"],
        )


_spelling_of = once_per_object(Tagged._spelling)


def _begins_with(pattern: str, text: str) -> bool:
    return regex.match(pattern, text) is not None


def _key_in(key_head: str, text: str) -> str:
    found = regex.search(key_head, text)
    return "" if found is None else found[1]
