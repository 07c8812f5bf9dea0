"""Calls that are one JSON object, with the name and the arguments as its members."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Final, Literal

from unspool.events import Role, ToolCall
from unspool.events.lexical import GAP, JSON, STRAY
from unspool.formats.parts.delimited import (
    BETWEEN,
    CALL,
    SECTION,
    UNCLOSED_SECTION,
    Delimited,
    json_body,
)
from unspool.formats.parts.markers import (
    MarkerLike,
    lacks_text,
    loosely,
    marker,
    opener_of,
    terminal_of,
    text_of,
)
from unspool.formats.parts.sides import Calls
from unspool.grammars import tags
from unspool.grammars.grammar_request import Beginning, GrammarRequest, enforced_schema
from unspool.requests.chat_request import Json
from unspool.stages.calls.envelope_reader import EnvelopeReader, Members
from unspool.stages.calls.json_text import quote
from unspool.stages.calls.reader import MakeReader
from unspool.stages.lexing.modes import RESUME, Mode, Rule
from unspool.stages.lexing.terminals import NEVER, SPACE, Terminal, lookahead

_USUAL_MEMBERS: Final[Members] = {
    "name": "name",
    "arguments": "arguments",
    "parameters": "arguments",
    "id": "id",
    "type": "type",
}
_BLANK: Final = tags.regex(r"[ \n]{0,12}")
"""In a grammar: templates write these objects compact, spaced or indented."""


@dataclass(frozen=True, kw_only=True)
class _Object(Calls):
    """The object itself. Its usual keys are read as well as those that are declared."""

    name_key: str = "name"
    arguments_key: str = "arguments"
    id_key: str = "id"
    id_position: Literal["first", "last"] | None = None
    """Where the model may write an id. One that comes last is too late to be the call's."""
    bare: bool = False
    """At the start of the answer, a call needs no marker."""

    def _faults(self) -> Iterator[str]:
        yield from super()._faults()
        if len({self.name_key, self.arguments_key, self.id_key}) < 3:
            yield "the keys must differ"

    @property
    def _members(self) -> Members:
        own: Members = {self.name_key: "name", self.arguments_key: "arguments", self.id_key: "id"}
        return {**_USUAL_MEMBERS, **own}

    def _write_object(self, call: ToolCall, index: int) -> str:
        members = {self.name_key: quote(call.name), self.arguments_key: call.arguments}
        if self.id_position == "first":
            members = {self.id_key: quote(call.id or str(index)), **members}
        return "{" + ", ".join(f"{quote(key)}: {value}" for key, value in members.items()) + "}"

    def _object_grammar(self, function: Json, request: GrammarRequest) -> Json:
        def member(key: str, value: Json | str) -> Json:
            return tags.sequence(_BLANK, quote(key) + ":", tags.optional(tags.const(" ")), value)

        id = member(self.id_key, tags.regex('"[A-Za-z0-9_.:-]{1,64}"'))
        return tags.sequence(
            "{",
            tags.optional(tags.sequence(id, ",")) if self.id_position == "first" else None,
            member(self.name_key, quote(function["name"]) + ","),
            member(self.arguments_key, request.values.json_arguments(enforced_schema(function))),
            tags.optional(tags.sequence(",", id)) if self.id_position == "last" else None,
            _BLANK,
            "}",
        )

    def guide(self) -> Json:
        """The first call's arguments are an object, not a string. Later calls copy the first."""
        keys = [sign + ":" for sign in self._signs]
        arguments = tags.sequence(tags.any_of(map(tags.const, keys)), _BLANK, "{", tags.text([]))
        return tags.sequence(tags.text(keys), tags.optional(arguments))

    @property
    def _signs(self) -> list[str]:
        """An object that no marker announces is a call only if it has one of these."""
        return [quote(key) for key, member in self._members.items() if member == "arguments"]


@dataclass(frozen=True, kw_only=True)
class Envelope(_Object, Delimited):
    """`call[0]` {"name": NAME, "arguments": JSON} `call[1]`"""

    def _faults(self) -> Iterator[str]:
        yield from super()._faults()
        if self.call[0] is None and not self.bare:
            yield "a call needs an opening marker, or bare=True"

    def first_entries(self) -> list[Rule]:
        return [_unannounced(SPACE)] if self.bare else []

    def modes(self, exit_to: str, stops: Sequence[Terminal]) -> list[Mode]:
        another = (_unannounced(f"{SPACE}[,;]?{SPACE}"),) if self.bare else ()
        return [
            replace(mode, rules=mode.rules + another) if mode.name == BETWEEN else mode
            for mode in super().modes(exit_to, stops)
        ]

    def call_modes(self, exits: tuple[Rule, ...], stops: Sequence[Terminal]) -> list[Mode]:
        body = json_body(self.call[1] is None, outline=True)
        return [Mode(CALL, JSON, exits, json=body), Mode(GAP, GAP, exits)]

    def reader(self, is_a_slip: bool = False) -> MakeReader:
        return partial(EnvelopeReader, members=self._members, bare=self.bare, is_a_slip=is_a_slip)

    def write_body(self, call: ToolCall, index: int) -> str:
        return self.spacing + self._write_object(call, index) + self.spacing

    def beginnings(self) -> list[Beginning]:
        return [Beginning("{", self._signs)] if self.bare else []

    def _body_grammar(self, function: Json, request: GrammarRequest) -> Json:
        return tags.sequence(self.spacing, self._object_grammar(function, request), self.spacing)

    def _opening_grammar(self, first: bool) -> Json:
        opening = super()._opening_grammar(first)
        return tags.optional(opening) if first and self.section is None else opening


def _unannounced(skipping: str) -> Rule:
    return Rule(lookahead(r"\{", skipping=skipping), Role.CALL_OPEN, CALL, resume=BETWEEN)


@dataclass(frozen=True, kw_only=True)
class EnvelopeList(_Object):
    """`section[0]` [{"name": NAME, "arguments": JSON}, ...] `section[1]`

    The brackets and the commas may be absent. With no closing marker, "]" ends the calls.
    """

    section: tuple[MarkerLike | None, MarkerLike | None] = (None, None)

    def _faults(self) -> Iterator[str]:
        yield from super()._faults()
        if lacks_text(*self.section) or (self.section[0] is None and not self.bare):
            yield "the list needs an opening marker, or bare=True"

    def entries(self) -> list[Rule]:
        if self.section[0] is None:
            return []
        # A bracket and a capital begin another marker in some vocabularies.
        opening = opener_of(self.section[0], r"[\[{]").between("", rf"(?:{SPACE}\[(?![A-Z/]))?")
        if not opening.tokens and marker(self.section[0]).followed_by:
            # Such an opener is an ordinary word, which a grammar must let an answer use.
            opening = replace(opening, telltales=(opening.text + "[",))
        return [Rule(opening, Role.SECTION_OPEN, SECTION, resume=SECTION)]

    def first_entries(self) -> list[Rule]:
        # An answer can be a list of objects too, so the first call must show its shape.
        name, keys = re.escape(quote(self.name_key)), "|".join(map(re.escape, self._signs))
        shape = SPACE.join(["", r"\{", name, ":", r'"[^"\]]{1,256}+"', ",", f"(?:{keys})"])
        bracket = lookahead(shape, skipping=rf"{SPACE}\[")
        return [Rule(bracket, Role.SECTION_OPEN, SECTION, resume=SECTION)] if self.bare else []

    def modes(self, exit_to: str, stops: Sequence[Terminal]) -> list[Mode]:
        call = Rule(lookahead(r"\{", skipping=f",?{SPACE}", starts=",{"), Role.CALL_OPEN, CALL)
        bracket = terminal_of(marker("]", token=False))
        exits = [Rule(NEVER, Role.CALL_CLOSE, RESUME)]
        if self.section[1] is None:
            rules = [call, Rule(bracket, Role.SECTION_CLOSE, exit_to)]
        else:
            exits.append(Rule(terminal_of(self.section[1]), Role.SECTION_CLOSE, exit_to))
            rules = [call, exits[-1], Rule(bracket)]
        return [
            Mode(SECTION, STRAY, tuple(rules), unclosed=UNCLOSED_SECTION),
            Mode(CALL, JSON, tuple(exits), json=json_body(ends_call=True, outline=True)),
            Mode(GAP, GAP, tuple(exits)),
        ]

    def reader(self, is_a_slip: bool = False) -> MakeReader:
        return partial(EnvelopeReader, members=self._members, bare=False, is_a_slip=is_a_slip)

    def write(self, calls: Sequence[ToolCall]) -> str:
        objects = ", ".join(self._write_object(call, i) for i, call in enumerate(calls))
        return f"{text_of(self.section[0])}[{objects}]{text_of(self.section[1])}"

    def grammar(self, request: GrammarRequest, first: bool = False) -> Json:
        def call(function: Json) -> Json:
            body = request.once(function, lambda: self._object_grammar(function, request))
            return tags.tag("", tags.sequence(_BLANK, body), "")

        opening, closing = map(loosely, self.section)
        opening = tags.optional(opening) if first else opening
        return tags.sequence(opening, "[", request.calls(call, ","), _BLANK, "]", closing)

    def beginnings(self) -> list[Beginning]:
        return [Beginning("[", self._signs, until="]")] if self.bare else []
