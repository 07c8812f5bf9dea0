"""Calls whose arguments are literals, in braces or as in Python.

call:get_weather{city:<|"|>Paris<|"|>}
[get_weather(city="Paris"), get_time()]
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final

from unspool.events import Code, Role, ToolCall
from unspool.events.lexical import CONTENT, GAP, HEADER, LITERAL, STRAY, STRING
from unspool.formats.parts.delimited import BETWEEN, CALL, SECTION, UNCLOSED_SECTION, Headed
from unspool.formats.parts.headers import Pattern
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
from unspool.stages.calls.transcoder import ESCAPE
from unspool.stages.lexing.modes import Mode, Rule, slipping, spaced
from unspool.stages.lexing.terminals import NOTHING, SPACE, Terminal, lookahead

_PYTHON_QUOTES: Final = ("'''", '"""', "'", '"')
_CURLY_QUOTE: Final = "\u201c"
_CLOSERS: Final = {_CURLY_QUOTE: "\u201d"}
_BEFORE_LIST: Final = "before_list"
_AFTER_LIST: Final = "after_list"
_AFTER_CALL: Final = "after_call"
_NAME: Final = r"[\w.-]{1,256}+"
_KEY: Final = r"""(?:[^\s'"()[\]{},:=]{1,256}+|'[^'\n]{0,256}+'|"[^"\n]{0,256}+")"""


def _characters(any_of: str) -> Terminal:
    return Terminal(any_of[0], f"[{re.escape(any_of)}]", any_of)


def _punctuation(openers: str, closers: str, others: str, outermost: Rule) -> list[Rule]:
    """`outermost` is the rule for the bracket that closes the arguments."""
    return [
        Rule(_characters(openers), Role.PUNCTUATION, nests=1),
        Rule(_characters(closers), Role.PUNCTUATION, nests=-1, outermost=outermost),
        Rule(_characters(others), Role.PUNCTUATION),
    ]


def _strings(quotes: Sequence[str], exits: Sequence[Rule] = ()) -> tuple[list[Rule], list[Mode]]:
    """The rules that open a string with escapes, and the modes inside. `exits` count there too."""
    escape = Rule(Terminal("\\", ESCAPE, "\\"), Role.ESCAPE)
    openers, modes = [], []
    for quote in quotes:
        closer = _CLOSERS.get(quote, quote)
        rules = escape, Rule(Terminal(closer, closer, closer[0]), Role.QUOTE, LITERAL), *exits
        openers.append(Rule(Terminal(quote, quote, quote[0]), Role.QUOTE, STRING + quote))
        modes.append(Mode(STRING + quote, STRING, rules, verbatim=True))
    return openers, modes


def _other_quotes(rules: Sequence[Rule]) -> tuple[Rule, ...]:
    return slipping(rules, "A string had other quotes than are usual.", Code.IRREGULAR_SYNTAX)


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
        quotes, other_strings = _strings((*_PYTHON_QUOTES, _CURLY_QUOTE), exits)
        inside = _punctuation("{[(", "}])", ",:=", Rule(NOTHING, Role.PUNCTUATION, GAP))
        brace, parenthesis = (
            Rule(_characters(c), Role.PUNCTUATION, LITERAL, nests=1) for c in "{("
        )
        slip = "The arguments stood in parentheses."
        parentheses = slipping([parenthesis], slip, Code.IRREGULAR_SYNTAX)
        literal = Rule(quote, Role.QUOTE, STRING), *_other_quotes(quotes), *inside, *exits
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
                _characters("]"), Role.SECTION_CLOSE, exit_to if self.bare else _AFTER_LIST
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
        (*quotes, curly), string_modes = _strings((*_PYTHON_QUOTES, _CURLY_QUOTE))
        inside = _punctuation("{[(", "}])", ",:=", Rule(NOTHING, Role.CALL_PAUSE, _AFTER_CALL))
        parenthesis = Rule(_characters("("), Role.PUNCTUATION, LITERAL, nests=1)
        brace = replace(parenthesis, terminal=_characters("{"))
        braces = slipping([brace], "The arguments stood in braces.", Code.IRREGULAR_SYNTAX)
        closed = spaced(Rule(closer, to=exit_to) for closer in closers)
        unclosed = Rule(NOTHING, to=exit_to, slip=UNCLOSED_SECTION)
        return [
            Mode(_AFTER_LIST, CONTENT, closed, unclosed, unclosed=UNCLOSED_SECTION),
            Mode(_BEFORE_LIST, CONTENT, spaced([Rule(_characters("["), to=SECTION)]), no_list),
            Mode(SECTION, STRAY, (*exits, call_after(SPACE)), first),
            Mode(_AFTER_CALL, STRAY, (*exits, trailing, call_after(comma), *no_comma), first),
            Mode(CALL, HEADER, (parenthesis, *braces, *ends)),
            Mode(
                LITERAL,
                LITERAL,
                (*quotes, *_other_quotes([curly]), *inside, *ends[not self.lines :]),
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
