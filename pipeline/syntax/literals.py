"""Calls whose arguments are literals in brackets: with a marker for a quote, or as in Python."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from unspool.events import Role, ToolCall
from unspool.events.lexical import CONTENT, GAP, HEADER, LITERAL, STRAY, STRING
from unspool.stages.calls.header_json_reader import Header, ReadHeader, plain_header
from unspool.stages.calls.literal_reader import LiteralReader
from unspool.stages.calls.policy import MakeReader
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.calls.transcoder import ESCAPE
from unspool.stages.lexing.modes import Mode, Rule, spaced
from unspool.stages.lexing.terminals import NOTHING, SPACE, Mark, lookahead, marker
from unspool.syntax.delimited import CALL, SECTION, Delimited
from unspool.syntax.header_json import WriteHeader, write_name
from unspool.syntax.sides import ENDED, Calls, Spelling

_NAME = r"[A-Za-z_][\w.-]{0,255}+"
_LIST = "before_list"


def _characters(characters: str) -> Mark:
    return Mark(characters[0], f"[{re.escape(characters)}]", characters)


def _punctuation(openers: str, closers: str, others: str, outermost: Rule) -> list[Rule]:
    return [
        Rule(_characters(openers), Role.PUNCTUATION, nests=1),
        Rule(_characters(closers), Role.PUNCTUATION, nests=-1, outermost=outermost),
        Rule(_characters(others), Role.PUNCTUATION),
    ]


@dataclass(frozen=True, kw_only=True)
class Braced(Delimited):
    """`call[0]` HEADER {key:`quote`text`quote`,key:[1,2]} `call[1]`. Nothing is escaped."""

    quote: Spelling
    read_header: ReadHeader = plain_header
    write_header: WriteHeader = write_name

    def call_modes(self, exits: tuple[Rule, ...], stops: Sequence[Mark]) -> list[Mode]:
        quote = marker(self.quote)
        punctuation = _punctuation("{[", "}]", ",:", Rule(NOTHING, Role.PUNCTUATION, GAP))
        return [
            Mode(
                CALL, HEADER, (Rule(_characters("{"), Role.PUNCTUATION, LITERAL, nests=1), *exits)
            ),
            Mode(LITERAL, LITERAL, (Rule(quote, Role.QUOTE, STRING), *punctuation, *exits)),
            Mode(STRING, STRING, (Rule(quote, Role.QUOTE, LITERAL),), verbatim=True),
            Mode(GAP, GAP, exits),
        ]

    def reader(self) -> MakeReader:
        return partial(LiteralReader, read_header=self.read_header)

    def write_body(self, call: ToolCall, index: int) -> str:
        return self.write_header(call, index) + self._write(json.loads(call.arguments))

    def _write(self, value: Any) -> str:
        if isinstance(value, str):
            return marker(self.quote).text + value + marker(self.quote).text
        if isinstance(value, list):
            return f"[{','.join(map(self._write, value))}]"
        if not isinstance(value, dict):
            return json.dumps(value)
        keys = (key if key.isidentifier() else self._write(key) for key in value)
        return f"{{{','.join(map('{}:{}'.format, keys, map(self._write, value.values())))}}}"


def _python_name(text: str, tools: Toolbox) -> Header | None:
    return Header(text.strip()) if re.fullmatch(r"[\w.-]+", text.strip()) else None


@dataclass(frozen=True)
class Pythonic(Calls):
    """[f(a=1), g()], at the start of the output or inside `wrapper`. They end together, at "]"."""

    wrapper: tuple[Spelling, Spelling]

    def first_entries(self) -> list[Rule]:
        # An answer can begin with a bracket too, so the first call must show its shape.
        call = rf"{SPACE}{_NAME}{SPACE}\({SPACE}(?:\)|[^\W\d]\w{{0,255}}+{SPACE}=(?!=))"
        return [Rule(lookahead(call, skipping=rf"{SPACE}\["), to=SECTION)]

    def entries(self) -> list[Rule]:
        opening, closing = map(marker, self.wrapper)
        return [Rule(opening, to=_LIST), Rule(closing)]

    def modes(self, exit_to: str, stops: Sequence[Mark]) -> list[Mode]:
        comma = f"{SPACE},?{SPACE}"
        close = Rule(Mark("]", comma + r"\]", "]"), Role.SECTION_CLOSE, exit_to)
        call = Rule(lookahead(r"[^\]]", skipping=comma), Role.CALL_OPEN, CALL)
        no_list = Rule(NOTHING, to=exit_to, slip="No list of calls followed its marker.")
        quotes = [marker(mark, token=False) for mark in ("'''", '"""', "'", '"')]
        escape = Rule(Mark("\\", ESCAPE, "\\"), Role.ESCAPE)
        literal = [Rule(mark, Role.QUOTE, STRING + mark.text) for mark in quotes]
        literal += _punctuation("{[(", "}])", ",:=", Rule(NOTHING, Role.CALL_PAUSE, SECTION))
        parenthesis = Rule(_characters("("), Role.PUNCTUATION, LITERAL, nests=1)
        return [
            Mode(_LIST, CONTENT, spaced([Rule(_characters("["), to=SECTION)]), no_list),
            Mode(
                SECTION,
                STRAY,
                (close, *spaced(Rule(s, Role.END, ENDED) for s in stops), call),
                Rule(NOTHING, Role.CALL_OPEN, CALL),
            ),
            Mode(CALL, HEADER, (parenthesis, Rule(_characters("]"), close.role, close.to))),
            Mode(LITERAL, LITERAL, tuple(literal)),
            *(
                Mode(
                    STRING + mark.text,
                    STRING,
                    (escape, Rule(mark, Role.QUOTE, LITERAL)),
                    verbatim=True,
                )
                for mark in quotes
            ),
        ]

    def reader(self) -> MakeReader:
        return partial(LiteralReader, read_header=_python_name)

    def write(self, calls: Sequence[ToolCall]) -> str:
        def written(call: ToolCall) -> str:
            arguments = (f"{key}={value!r}" for key, value in json.loads(call.arguments).items())
            return f"{call.name}({', '.join(arguments)})"

        opening, closing = (marker(spelling).text for spelling in self.wrapper)
        return f"{opening}[{', '.join(map(written, calls))}]{closing}" if calls else ""
