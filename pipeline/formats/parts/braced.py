"""Calls whose arguments are literals in braces, with a marker for a quote."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from unspool.events import Code, Role, ToolCall
from unspool.events.lexical import GAP, HEADER, LITERAL, STRING
from unspool.formats.parts.delimited import BETWEEN, CALL, Headed
from unspool.formats.parts.headers import Pattern
from unspool.formats.parts.literal_modes import (
    CURLY_QUOTE,
    PYTHON_QUOTES,
    characters,
    other_quotes,
    punctuation,
    strings,
)
from unspool.formats.parts.markers import MarkerLike, lacks_text, terminal_of, text_of
from unspool.grammars import tags
from unspool.grammars.grammar_request import Beginning, GrammarRequest, enforced_schema, unwritable
from unspool.requests.chat_request import Json
from unspool.stages.calls.literal_reader import LiteralReader
from unspool.stages.calls.reader import MakeReader
from unspool.stages.lexing.modes import Mode, Rule, slipping
from unspool.stages.lexing.terminals import NOTHING, SPACE, Terminal, lookahead


@dataclass(frozen=True, kw_only=True)
class Braced(Headed):
    """`call[0]` HEADER {key:`quote`text`quote`,key:[1,2]} `call[1]`. Nothing is escaped."""

    quote: MarkerLike

    def _faults(self) -> Iterator[str]:
        yield from super()._faults()
        if lacks_text(self.quote) or self.call[1] is None:
            yield "it needs a quote, and a closing marker for the call"

    def entries(self) -> list[Rule]:
        return [*super().entries(), *self._unopened("\n")]

    def first_entries(self) -> list[Rule]:
        return self._unopened("")

    def beginnings(self) -> list[Beginning]:
        prefix = self._prefix
        return [Beginning(prefix[0], [prefix[1:]], until=" ")] if prefix else []

    def modes(self, exit_to: str, stops: Sequence[Terminal]) -> list[Mode]:
        return [
            replace(mode, rules=(*mode.rules, *self._unopened("")))
            if mode.name == BETWEEN
            else mode
            for mode in super().modes(exit_to, stops)
        ]

    def call_modes(self, exits: tuple[Rule, ...], stops: Sequence[Terminal]) -> list[Mode]:
        quote = terminal_of(self.quote)
        quotes, other_strings = strings((*PYTHON_QUOTES, CURLY_QUOTE), exits)
        inside = punctuation("{[(", "}])", ",:=", Rule(NOTHING, Role.PUNCTUATION, GAP))
        brace, parenthesis = (Rule(characters(c), Role.PUNCTUATION, LITERAL, nests=1) for c in "{(")
        slip = "The arguments stood in parentheses."
        parentheses = slipping([parenthesis], slip, Code.IRREGULAR_SYNTAX)
        literal = Rule(quote, Role.QUOTE, STRING), *other_quotes(quotes), *inside, *exits
        return [
            Mode(CALL, HEADER, (brace, *parentheses, *exits)),
            Mode(LITERAL, LITERAL, literal),
            Mode(STRING, STRING, (Rule(quote, Role.QUOTE, LITERAL),), verbatim=True),
            *other_strings,
            Mode(GAP, GAP, (*exits, *self._unopened(""))),
        ]

    def reader(self) -> MakeReader:
        return partial(LiteralReader, read_header=self.header.read_header, assign=":")

    @property
    def _prefix(self) -> str:
        """What the header begins with, if that is distinct enough to show a call."""
        is_pattern = isinstance(self.header, Pattern)
        prefix = self.header.write_key("\0", "string").partition("\0")[0] if is_pattern else ""
        return prefix if len(prefix) > 3 and self.section is None else ""

    def _unopened(self, line_break: str) -> list[Rule]:
        """A call that begins a line, and lacks its opening marker."""
        if not self._prefix:
            return []
        header = re.escape(self._prefix) + r"[\w.-]{1,256}+\{"
        place = lookahead(
            header, skipping=line_break or SPACE, starts=line_break or self._prefix[0]
        )
        place = replace(place, telltales=(line_break + self._prefix,) if line_break else ())
        slip = "A call lacked its opening marker."
        return [Rule(place, Role.CALL_OPEN, CALL, slip, resume=BETWEEN)]

    def write_body(self, call: ToolCall, index: int) -> str:
        return self.header.write_header(call, index) + self._write(json.loads(call.arguments))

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
