"""Calls that are written as in Python: [get_weather(city="Paris"), get_time()]"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Final

from unspool.events import Code, Role, ToolCall
from unspool.events.lexical import CONTENT, HEADER, LITERAL, STRAY
from unspool.formats.parts.delimited import CALL, SECTION, UNCLOSED_SECTION
from unspool.formats.parts.literal_modes import (
    CURLY_QUOTE,
    PYTHON_QUOTES,
    characters,
    other_quotes,
    punctuation,
    strings,
)
from unspool.formats.parts.markers import (
    MarkerLike,
    lacks_text,
    loosely,
    opener_of,
    terminal_of,
    text_of,
)
from unspool.formats.parts.sides import ENDED, Calls
from unspool.grammars import tags
from unspool.grammars.grammar_request import Beginning, GrammarRequest, enforced_schema, unwritable
from unspool.requests.chat_request import Json
from unspool.stages.calls.literal_reader import LiteralReader
from unspool.stages.calls.reader import Header, MakeReader
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.lexing.modes import Mode, Rule, slipping, spaced
from unspool.stages.lexing.terminals import NOTHING, SPACE, Terminal, lookahead

_BEFORE_LIST: Final = "before_list"
_AFTER_LIST: Final = "after_list"
_AFTER_CALL: Final = "after_call"
_NAME: Final = r"[\w.-]{1,256}+"
_KEY: Final = r"""(?:[^\s'"()[\]{},:=]{1,256}+|'[^'\n]{0,256}+'|"[^"\n]{0,256}+")"""


@dataclass(frozen=True)
class Pythonic(Calls):
    """A list of calls inside `wrapper`. They end together, where it does."""

    wrapper: tuple[MarkerLike, MarkerLike] | None = None
    bare: bool = True
    """At the start of the answer, the list needs no wrapper."""
    lines: bool = False
    """Each call is on a line of its own, with no list around them."""

    def _faults(self) -> Iterator[str]:
        if lacks_text(*self.wrapper or ()) or not (self.wrapper or self.bare):
            yield "the list needs markers around it, or bare=True"
        if self.lines and self.bare:
            yield "calls on lines need bare=False"

    def first_entries(self) -> list[Rule]:
        # An answer can begin with a bracket too, so the first call must show its shape.
        call = rf"{SPACE}{_NAME}{SPACE}\({SPACE}(?:[){{]|{_KEY}{SPACE}=(?!=))"
        return [Rule(lookahead(call, skipping=rf"{SPACE}\["), to=SECTION)] if self.bare else []

    def entries(self) -> list[Rule]:
        if self.wrapper is None:
            return []
        opening, closing = (
            opener_of(self.wrapper[0], rf"\[?{_NAME}\("),
            terminal_of(self.wrapper[1]),
        )
        if self.lines:
            return [Rule(opening, Role.SECTION_OPEN, SECTION)]
        return [Rule(opening, to=_BEFORE_LIST), Rule(closing)]

    def modes(self, exit_to: str, stops: Sequence[Terminal]) -> list[Mode]:
        closers = [terminal_of(self.wrapper[1])] if self.wrapper else []
        ends = [Rule(closer, Role.SECTION_CLOSE, exit_to) for closer in closers]
        if not self.lines:
            bracket = Rule(
                characters("]"), Role.SECTION_CLOSE, exit_to if self.bare else _AFTER_LIST
            )
            ends = [bracket, *slipping(ends, "The list of calls was never closed.")]
        exits = [*ends, *(Rule(stop, Role.END, ENDED) for stop in stops)]
        exits = [replace(r, terminal=r.terminal.between(f"{SPACE},?{SPACE}", "")) for r in exits]

        def call_after(separator: str) -> Rule:
            return Rule(lookahead(r"[\s\S]", skipping=separator), Role.CALL_OPEN, CALL)

        comma = f"{SPACE},{'?' * self.lines}{SPACE}"
        slip = "Two calls had no comma between them."
        no_comma = slipping([call_after(f"{SPACE};?{SPACE}")], slip, Code.IRREGULAR_SYNTAX)
        trailing = Rule(Terminal("", rf"(?=[\s,]){SPACE},?{SPACE}\Z", ""))
        first = Rule(NOTHING, Role.CALL_OPEN, CALL)
        no_list = Rule(NOTHING, to=exit_to, slip="No list of calls followed its marker.")
        (*quotes, curly), string_modes = strings((*PYTHON_QUOTES, CURLY_QUOTE))
        inside = punctuation("{[(", "}])", ",:=", Rule(NOTHING, Role.CALL_PAUSE, _AFTER_CALL))
        parenthesis = Rule(characters("("), Role.PUNCTUATION, LITERAL, nests=1)
        brace = replace(parenthesis, terminal=characters("{"))
        braces = slipping([brace], "The arguments stood in braces.", Code.IRREGULAR_SYNTAX)
        closed = spaced(Rule(closer, to=exit_to) for closer in closers)
        unclosed = Rule(NOTHING, to=exit_to, slip=UNCLOSED_SECTION)
        return [
            Mode(_AFTER_LIST, CONTENT, closed, unclosed, unclosed=UNCLOSED_SECTION),
            Mode(_BEFORE_LIST, CONTENT, spaced([Rule(characters("["), to=SECTION)]), no_list),
            Mode(SECTION, STRAY, (*exits, call_after(SPACE)), first),
            Mode(_AFTER_CALL, STRAY, (*exits, trailing, call_after(comma), *no_comma), first),
            Mode(CALL, HEADER, (parenthesis, *braces, *ends)),
            Mode(
                LITERAL,
                LITERAL,
                (*quotes, *other_quotes([curly]), *inside, *ends[not self.lines :]),
            ),
            *string_modes,
        ]

    def reader(self) -> MakeReader:
        return partial(LiteralReader, read_header=_read_name, assign="=")

    def write(self, calls: Sequence[ToolCall]) -> str:
        opening, closing = map(text_of, self.wrapper or ("", ""))
        begin, separator, end = self._punctuation
        return opening + begin + separator.join(map(_write_call, calls)) + end + closing

    @property
    def _punctuation(self) -> tuple[str, str, str]:
        return ("", "\n", "") if self.lines else ("[", ", ", "]")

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
        begin, separator, end = self._punctuation
        return tags.sequence(opening, begin, request.calls(call, separator), end, closing)

    def beginnings(self) -> list[Beginning]:
        return [Beginning("[", ["("], until="]")] if self.bare else []


def _read_name(text: str, tools: Toolbox) -> Header | None:
    return Header(text.strip()) if re.fullmatch(r"[\w.-]+", text.strip()) else None


def _write_call(call: ToolCall) -> str:
    arguments = json.loads(call.arguments).items()
    written = (f"{key if key.isidentifier() else repr(key)}={value!r}" for key, value in arguments)
    return f"{call.name}({', '.join(written)})"
