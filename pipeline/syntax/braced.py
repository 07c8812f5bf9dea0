"""Calls whose arguments are literals in braces, with a marker for a quote."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from unspool.events import Role, ToolCall
from unspool.events.lexical import GAP, HEADER, LITERAL, STRING
from unspool.grammars import tags
from unspool.grammars.grammar_request import GrammarRequest, enforced_schema, unwritable
from unspool.requests.chat_request import Json
from unspool.stages.calls.literal_reader import LiteralReader
from unspool.stages.calls.reader import MakeReader
from unspool.stages.lexing.modes import Mode, Rule
from unspool.stages.lexing.terminals import NOTHING, Terminal
from unspool.syntax.delimited import CALL, Headed
from unspool.syntax.literal_modes import characters, punctuation
from unspool.syntax.markers import MarkerLike, lacks_text, terminal_of, text_of


@dataclass(frozen=True, kw_only=True)
class Braced(Headed):
    """`call[0]` HEADER {key:`quote`text`quote`,key:[1,2]} `call[1]`. Nothing is escaped."""

    quote: MarkerLike

    def _faults(self) -> Iterator[str]:
        yield from super()._faults()
        if lacks_text(self.quote) or self.call[1] is None:
            yield "it needs a quote, and a closing marker for the call"

    def call_modes(self, exits: tuple[Rule, ...], stops: Sequence[Terminal]) -> list[Mode]:
        quote = terminal_of(self.quote)
        inside = punctuation("{[", "}]", ",:", Rule(NOTHING, Role.PUNCTUATION, GAP))
        return [
            Mode(CALL, HEADER, (Rule(characters("{"), Role.PUNCTUATION, LITERAL, nests=1), *exits)),
            Mode(LITERAL, LITERAL, (Rule(quote, Role.QUOTE, STRING), *inside, *exits)),
            Mode(STRING, STRING, (Rule(quote, Role.QUOTE, LITERAL),), verbatim=True),
            Mode(GAP, GAP, exits),
        ]

    def reader(self) -> MakeReader:
        return partial(LiteralReader, read_header=self._read_header)

    def write_body(self, call: ToolCall, index: int) -> str:
        return self._write_header(call, index) + self._write(json.loads(call.arguments))

    def _write(self, value: Any) -> str:
        if isinstance(value, str):
            return text_of(self.quote) + value + text_of(self.quote)
        if isinstance(value, list):
            return f"[{','.join(map(self._write, value))}]"
        if not isinstance(value, dict):
            return json.dumps(value)
        keys = (key if key.isidentifier() else self._write(key) for key in value)
        return f"{{{','.join(map('{}:{}'.format, keys, map(self._write, value.values())))}}}"

    def _body_grammar(self, function: Json, request: GrammarRequest) -> Json:
        if "{" in function["name"]:
            raise unwritable(function["name"])
        quote = terminal_of(self.quote)
        schema = enforced_schema(function)
        arguments = request.values.braced_arguments(schema, quote.text, quote.telltales)
        return tags.sequence(self._header_grammar(function["name"]), arguments)
