"""Calls with markers around each, and perhaps around a section: their base, and `HeaderJson`."""

import string
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Final

from unspool.events import Role, ToolCall
from unspool.events.lexical import CONTENT, GAP, HEADER, JSON, STRAY
from unspool.formats.parts.headers import Label, Pattern
from unspool.formats.parts.markers import (
    MarkerLike,
    as_attribute,
    exactly,
    lacks_text,
    loosely,
    marker,
    opener_of,
    right_spellings,
    terminal_of,
    text_of,
    with_damage,
)
from unspool.formats.parts.sides import ENDED, Calls
from unspool.grammars import tags
from unspool.grammars.grammar_request import GrammarRequest, enforced_schema, unwritable
from unspool.requests.chat_request import Json
from unspool.stages.calls.envelope_reader import HeaderJsonReader
from unspool.stages.calls.reader import MakeReader
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.lexing.modes import RESUME, JsonBody, Mode, Rule, slipping, spaced
from unspool.stages.lexing.terminals import NEVER, NOTHING, SPACE, Terminal, lookahead

CALL: Final = "call"
"""The mode that a call's opening marker leads to."""
SECTION: Final = "section"
BETWEEN: Final = "between"
"""After a call that stands in no section, where text is content again."""

UNCLOSED_SECTION: Final = "The section of calls was never closed."
RESPELLED_TAG: Final = "A tag gave its name in another way than is usual."


@dataclass(frozen=True, kw_only=True)
class Delimited(Calls):
    call: tuple[MarkerLike | None, MarkerLike | None]
    section: tuple[MarkerLike, MarkerLike] | None = None
    spacing: str = ""
    """The whitespace that the template writes between markers. Any is accepted."""
    separator: str | None = None
    """What it writes between two calls, if not `spacing`."""
    loose_call: MarkerLike | None = None
    """What opens a call with no section around it, where `call[0]` is too like prose."""

    def _faults(self) -> Iterator[str]:
        if "" in self.call or self.loose_call == "" or lacks_text(*self.section or ()):
            yield "a marker must not be empty"
        if self.spacing.strip():
            yield "spacing must be whitespace"

    @property
    def call_marks(self) -> tuple[Terminal, Terminal]:
        opening, closing = self.call
        return (
            NEVER if opening is None else terminal_of(opening),
            NEVER if closing is None else terminal_of(with_damage(closing)),
        )

    @abstractmethod
    def call_modes(self, exits: tuple[Rule, ...], stops: Sequence[Terminal]) -> list[Mode]:
        """The modes inside a call, from `CALL` on. `exits` begins with the call's own closer."""

    @abstractmethod
    def write_body(self, call: ToolCall, index: int) -> str:
        """What stands between a call's two markers."""

    @abstractmethod
    def _body_grammar(self, function: Json, request: GrammarRequest) -> Json:
        """The same, for any call of one function."""

    def entries(self) -> list[Rule]:
        opening = terminal_of(self.loose_call) if self.loose_call else self.call_marks[0]
        call = Rule(opening, Role.CALL_OPEN, CALL, resume=BETWEEN)
        if self.section is None:
            return [call]
        opener = opener_of(self.section[0], self.call_marks[0].any_spelling)
        section = Rule(opener, Role.SECTION_OPEN, SECTION, resume=SECTION)
        return [section, replace(call, slip="A call began with no section around it.")]

    def modes(self, exit_to: str, stops: Sequence[Terminal]) -> list[Mode]:
        opening, closing = self.call_marks
        exits, modes = [Rule(opening, Role.CALL_OPEN, CALL)], []
        if self.section is not None:
            section_close = terminal_of(with_damage(self.section[1]))
            exits.append(Rule(section_close, Role.SECTION_CLOSE, exit_to))
            comma = [Rule(terminal_of(marker(",", token=False)))] * ("," in self._between_calls)
            rules = [*exits, *comma, *self._unopened_calls()]
            if respelled := as_attribute(opening):
                rules.append(Rule(respelled, Role.CALL_OPEN, CALL, RESPELLED_TAG))
            modes.append(Mode(SECTION, STRAY, tuple(rules), unclosed=UNCLOSED_SECTION))
        # Where a call's marker begins with a stop token, that token alone is no cut marker.
        ends = [Rule(s, Role.END, ENDED) for s in stops if opening.text.lstrip().startswith(s.text)]
        modes.append(Mode(BETWEEN, CONTENT, spaced([*exits, *ends]), Rule(NOTHING, to=exit_to)))
        close = Rule(closing, Role.CALL_CLOSE, RESUME)
        # A bracket, or a marker that is only a place, means something else inside a call.
        distinct = (rule for rule in exits if len(rule.terminal.text) > 1)
        return [*modes, *self.call_modes((close, *distinct), stops)]

    def write(self, calls: Sequence[ToolCall]) -> str:
        opening, closing = map(text_of, self.call)
        parts = [opening + self.write_body(call, i) + closing for i, call in enumerate(calls)]
        text = self._between_calls.join(parts)
        if parts and self.section is not None:
            return self.spacing.join([text_of(self.section[0]), text, text_of(self.section[1])])
        return text

    def grammar(self, request: GrammarRequest, first: bool = False) -> Json:
        opening = self._opening_grammar(first)

        def call(function: Json) -> Json:
            body = request.once(function, lambda: self._body_grammar(function, request))
            return self._closed(tags.sequence(opening, body))

        calls = request.calls(call, self._between_calls)
        assert calls is not None
        if self.section is None:
            return calls
        begin, end = map(loosely, self.section)
        return tags.sequence(begin, self.spacing, calls, self.spacing, end)

    def _unopened_calls(self) -> list[Rule]:
        """In a section, the rules for a call that lacks its opening marker."""
        return []

    @property
    def _between_calls(self) -> str:
        return self.spacing if self.separator is None else self.separator

    def _opening_grammar(self, first: bool) -> Json:
        return loosely(self.call[0])

    def _closed(self, call: Json) -> Json:
        """The tag of a call, given all of it but its closing marker."""
        return {**tags.tag("", call, ""), "end": right_spellings(self.call[1])}


@dataclass(frozen=True, kw_only=True)
class Headed(Delimited):
    """A shape in which a call begins with a header."""

    header: Label = field(default=Pattern())

    def _faults(self) -> Iterator[str]:
        yield from super()._faults()
        if self.call[0] is None:
            yield "a call needs an opening marker"

    def _header_grammar(self, name: str) -> Json:
        written = self.header.write_header(ToolCall("", name, "{}"), 0)
        read = self.header.read_header(written, Toolbox({name: None}))
        if read is None or read.recovered or read.name != name:
            raise unwritable(name)
        return self.header.header_grammar(name)


def json_body(ends_call: bool, outline: bool = False) -> JsonBody:
    """With `ends_call`, the balancing brace ends the call, and no marker has to."""
    return JsonBody(
        GAP, GAP, outline, Rule(NOTHING, Role.CALL_CLOSE, RESUME) if ends_call else None
    )


@dataclass(frozen=True, kw_only=True)
class HeaderJson(Headed):
    """`call[0]` HEADER `arguments` JSON `call[1]`"""

    arguments: MarkerLike
    in_header: Sequence[MarkerLike] = ()
    """Markers that belong to the header's text."""
    ends_at_brace: bool = False
    """The call is complete with its JSON. Always so where it has no closing marker."""

    def _faults(self) -> Iterator[str]:
        yield from super()._faults()
        if self.arguments == "" or lacks_text(*self.in_header):
            yield "a marker must not be empty"

    def call_modes(self, exits: tuple[Rule, ...], stops: Sequence[Terminal]) -> list[Mode]:
        close, *others = exits
        unmarked = [close]
        if "{" not in self.header.write_header(ToolCall("", "name", "{}"), 0):
            unmarked.append(Rule(lookahead(rf'\{{{SPACE}["}}]', starts="{"), to=JSON))
        bare = slipping(unmarked, "A call had no marker for its arguments.")
        inner = (Rule(terminal_of(spelling)) for spelling in self.in_header)
        arguments = Rule(terminal_of(self.arguments), to=JSON)
        # A marker of ordinary text, such as a colon, may be part of the JSON.
        doubled = [Rule(arguments.terminal, Role.DOUBLED)] if arguments.terminal.tokens else []
        body = json_body(self.ends_at_brace or self.call[1] is None)
        return [
            Mode(CALL, HEADER, (arguments, *inner, *bare, *others)),
            Mode(JSON, JSON, (*exits, *doubled), json=body),
            Mode(GAP, GAP, exits),
        ]

    def _unopened_calls(self) -> list[Rule]:
        end = terminal_of(self.in_header[0] if self.in_header else self.arguments)
        header = lookahead(rf"[\w.:-]{{1,256}}+(?:{end.pattern})", starts=string.ascii_letters)
        slip = "A call lacked its opening marker."
        return [Rule(header, Role.CALL_OPEN, CALL, slip)] if end.tokens else []

    def reader(self) -> MakeReader:
        return partial(HeaderJsonReader, read_header=self.header.read_header)

    def write_body(self, call: ToolCall, index: int) -> str:
        return self.header.write_header(call, index) + text_of(self.arguments) + call.arguments

    def _body_grammar(self, function: Json, request: GrammarRequest) -> Json:
        arguments = request.values.json_arguments(enforced_schema(function))
        header = self._header_grammar(function["name"])
        return tags.sequence(header, exactly(self.arguments), arguments)

    def _closed(self, call: Json) -> Json:
        if not self.ends_at_brace:
            return super()._closed(call)
        # Such a closer is also the stop token, which an engine allows only where the grammar ends.
        return tags.tag("", tags.sequence(call, tags.optional(exactly(self.call[1]))), "")
