"""Calls that are written as in Python: [get_weather(city="Paris"), get_time()]"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Final

from unspool.events import Role, ToolCall
from unspool.events.lexical import CONTENT, HEADER, LITERAL, STRAY
from unspool.grammars import tags
from unspool.grammars.free_text import Beginning
from unspool.grammars.grammar_request import GrammarRequest, enforced_schema, unwritable
from unspool.requests.chat_request import Json
from unspool.stages.calls.literal_reader import LiteralReader
from unspool.stages.calls.reader import Header, MakeReader
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.lexing.modes import Mode, Rule, spaced
from unspool.stages.lexing.terminals import NOTHING, SPACE, Terminal, lookahead
from unspool.syntax.delimited import CALL, SECTION
from unspool.syntax.literal_modes import characters, punctuation, python_strings
from unspool.syntax.markers import MarkerLike, lacks_text, loosely, terminal_of, text_of
from unspool.syntax.sides import ENDED, Calls

_BEFORE_LIST: Final = "before_list"
_NAME: Final = r"[\w.-]{1,256}+"
_KEY: Final = r"""(?:[^\s'"()[\]{},:=]{1,256}+|'[^'\n]{0,256}+'|"[^"\n]{0,256}+")"""


@dataclass(frozen=True)
class Pythonic(Calls):
    """A list of calls inside `wrapper`. They end together, at "]"."""

    wrapper: tuple[MarkerLike, MarkerLike] | None = None
    bare: bool = True
    """At the start of the answer, the list needs no wrapper."""

    def _faults(self) -> Iterator[str]:
        if lacks_text(*self.wrapper or ()) or not (self.wrapper or self.bare):
            yield "the list needs markers around it, or bare=True"

    def first_entries(self) -> list[Rule]:
        # An answer can begin with a bracket too, so the first call must show its shape.
        call = rf"{SPACE}{_NAME}{SPACE}\({SPACE}(?:\)|{_KEY}{SPACE}=(?!=))"
        return [Rule(lookahead(call, skipping=rf"{SPACE}\["), to=SECTION)] if self.bare else []

    def entries(self) -> list[Rule]:
        if self.wrapper is None:
            return []
        opening, closing = map(terminal_of, self.wrapper)
        return [Rule(opening, to=_BEFORE_LIST), Rule(closing)]

    def modes(self, exit_to: str, stops: Sequence[Terminal]) -> list[Mode]:
        comma = f"{SPACE},?{SPACE}"
        close = Rule(Terminal("]", comma + r"\]", "]"), Role.SECTION_CLOSE, exit_to)
        call = Rule(lookahead(r"[^\]]", skipping=comma), Role.CALL_OPEN, CALL)
        ends = spaced(Rule(stop, Role.END, ENDED) for stop in stops)
        no_list = Rule(NOTHING, to=exit_to, slip="No list of calls followed its marker.")
        quotes, strings = python_strings()
        inside = punctuation("{[(", "}])", ",:=", Rule(NOTHING, Role.CALL_PAUSE, SECTION))
        parenthesis = Rule(characters("("), Role.PUNCTUATION, LITERAL, nests=1)
        return [
            Mode(_BEFORE_LIST, CONTENT, spaced([Rule(characters("["), to=SECTION)]), no_list),
            Mode(SECTION, STRAY, (close, *ends, call), Rule(NOTHING, Role.CALL_OPEN, CALL)),
            Mode(CALL, HEADER, (parenthesis, Rule(characters("]"), close.role, close.to))),
            Mode(LITERAL, LITERAL, (*quotes, *inside)),
            *strings,
        ]

    def reader(self) -> MakeReader:
        return partial(LiteralReader, read_header=_read_name)

    def write(self, calls: Sequence[ToolCall]) -> str:
        opening, closing = map(text_of, self.wrapper or ("", ""))
        return f"{opening}[{', '.join(map(_write_call, calls))}]{closing}"

    def grammar(self, request: GrammarRequest, first: bool = False) -> Json:
        def call(function: Json) -> Json:
            if not re.fullmatch(_NAME, name := function["name"]):
                raise unwritable(name)
            schema = enforced_schema(function)
            arguments = request.once(function, lambda: request.values.python_arguments(schema))
            return tags.tag(f"{name}(", arguments, ")")

        opening, closing = map(loosely, self.wrapper or ("", ""))
        if first:
            opening, closing = tags.optional(opening), tags.optional(closing)
        return tags.sequence(opening, "[", request.calls(call, ", "), "]", closing)

    def beginnings(self) -> list[Beginning]:
        return [Beginning("[", ["("], until="]")] if self.bare else []


def _read_name(text: str, tools: Toolbox) -> Header | None:
    return Header(text.strip()) if re.fullmatch(r"[\w.-]+", text.strip()) else None


def _write_call(call: ToolCall) -> str:
    arguments = json.loads(call.arguments).items()
    written = (f"{key if key.isidentifier() else repr(key)}={value!r}" for key, value in arguments)
    return f"{call.name}({', '.join(written)})"
