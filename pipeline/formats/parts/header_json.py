"""Calls that are a header and then a JSON object."""

import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from unspool.events import Role, ToolCall
from unspool.events.lexical import GAP, HEADER, JSON
from unspool.formats.parts.delimited import CALL, Headed, json_body
from unspool.formats.parts.markers import MarkerLike, exactly, lacks_text, terminal_of, text_of
from unspool.grammars import tags
from unspool.grammars.grammar_request import GrammarRequest, enforced_schema
from unspool.requests.chat_request import Json
from unspool.stages.calls.envelope_reader import HeaderJsonReader
from unspool.stages.calls.reader import MakeReader
from unspool.stages.lexing.modes import Mode, Rule, slipping
from unspool.stages.lexing.terminals import SPACE, Terminal, lookahead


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
