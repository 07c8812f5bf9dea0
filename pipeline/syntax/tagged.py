"""Calls whose arguments are keys and raw values between markers."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final

from unspool.events import RequestError, Role, ToolCall
from unspool.events.lexical import GAP, HEADER, JSON, KEY, VALUE
from unspool.grammars import tags
from unspool.grammars.arguments import TaggedSpelling
from unspool.grammars.grammar_request import GrammarRequest, unwritable
from unspool.requests.chat_request import Json
from unspool.stages.calls.reader import MakeReader, ReadKey
from unspool.stages.calls.schema import json_type
from unspool.stages.calls.tagged_reader import TaggedReader
from unspool.stages.lexing.modes import JsonBody, Mode, Rule, slipping
from unspool.stages.lexing.terminals import SPACE, Terminal, next_is
from unspool.stages.limits import HELD_WHITESPACE
from unspool.syntax.delimited import CALL, Headed
from unspool.syntax.headers import Label, Pattern
from unspool.syntax.markers import MarkerLike, exactly, lacks_text, marker, terminal_of, text_of

_BEFORE_VALUE: Final = "call.before_value"
_AFTER_JSON: Final = "call.after_json"
_VALUES: Final[tuple[object, ...]] = "", 0, 0.5, True, None, [], {}
_SAMPLES: Final = {json_type(value): value for value in _VALUES}
_HOLE: Final = "\0"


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
    empty_call: MarkerLike | None = None
    """Ends both the header and a call with no arguments."""
    implicit_value_ends: Sequence[MarkerLike] = ()
    """Places at which a value ends although the model left out its closing marker."""
    read_key: ReadKey | None = None
    write_key: Callable[[str, Any], str] | None = None
    """Functions that take the place of `key_header`."""

    def _faults(self) -> Iterator[str]:
        yield from super()._faults()
        others = self.name_end, self.empty_call, *(self.json_body or ())
        if lacks_text(*self.key, *self.value, *others) or "" in self.implicit_value_ends:
            yield "a marker must not be empty"

    def call_modes(self, exits: tuple[Rule, ...], stops: Sequence[Terminal]) -> list[Mode]:
        key_open, key_close = map(terminal_of, self.key)
        body = [Rule(key_open, to=KEY)]
        modes = []
        if self.json_body is not None:
            json_open, json_close = map(terminal_of, self.json_body)
            body.append(Rule(json_open, to=JSON))
            rules = (Rule(json_close, to=GAP), *exits)
            modes += [
                Mode(JSON, JSON, rules, json=JsonBody(_AFTER_JSON, _AFTER_JSON)),
                Mode(_AFTER_JSON, GAP, rules),
            ]
        body += exits

        header = body
        if self.name_end is not None:
            slip = "A call's name lacked its closing marker."
            early = slipping((rule for rule in body if rule not in exits[1:]), slip)
            header = [Rule(terminal_of(self.name_end), to=GAP), *early, *exits[1:]]
        if self.empty_call is not None:
            header = [replace(exits[0], terminal=terminal_of(self.empty_call)), *header]
        after_key = VALUE
        if self.value[0] is not None:
            after_key = _BEFORE_VALUE
            modes.append(Mode(after_key, GAP, (Rule(terminal_of(self.value[0]), to=VALUE), *exits)))
        followers = [*(rule.terminal for rule in body), *stops]
        return [
            *modes,
            Mode(CALL, HEADER, tuple(header)),
            Mode(GAP, GAP, tuple(body)),
            Mode(KEY, KEY, (Rule(key_close, to=after_key), *exits)),
            Mode(VALUE, VALUE, self._value_rules(followers), verbatim=True),
        ]

    def _value_rules(self, followers: Sequence[Terminal]) -> tuple[Rule, ...]:
        """Nothing is escaped in a value, so only what follows its closing marker shows it real."""
        close = terminal_of(self.value[1])
        # Whitespace past the limit closes the value too, and the drainer then names the limit.
        ahead = rf"{next_is(*followers)}|\s{{{HELD_WHITESPACE + 1}}}"
        # The end of one call and the start of another is text too, but likely a lost closer.
        opening, closing = self.call_marks
        suspects = close, closing.followed_by(SPACE + opening.any_spelling)
        quoted = (Rule(replace(suspect, damaged=None), Role.QUOTED) for suspect in suspects)
        slip = "A value lacked its closing marker."
        implicit = (Rule(terminal_of(end), to=GAP, slip=slip) for end in self.implicit_value_ends)
        return Rule(close.followed_by(ahead), to=GAP), *implicit, *quoted

    def reader(self) -> MakeReader:
        read_key = self.read_key or self.key_header.read_key
        return partial(TaggedReader, read_header=self._read_header, read_key=read_key)

    def write_body(self, call: ToolCall, index: int) -> str:
        key_open, key_close = map(text_of, self.key)
        value_open = "" if self.value[0] is None else self.spacing + text_of(self.value[0])
        parts = [self._write_header(call, index) + text_of(self.name_end)]
        for key, value in json.loads(call.arguments).items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            head = key_open + self._write_key(key, value) + key_close + value_open
            parts.append(head + text + text_of(self.value[1]))
        return self.spacing.join([*parts, ""])

    def _write_key(self, key: str, value: Any) -> str:
        if self.write_key is not None:
            return self.write_key(key, value)
        return self.key_header.write_key(key, json_type(value))

    def _body_grammar(self, function: Json, request: GrammarRequest) -> Json:
        if self.call[1] is None:
            raise RequestError("tools", "cannot be enforced where a call has no closing marker")
        # Even with `strict: false`, a value must have a type that the parser will look for.
        arguments = request.values.tagged_arguments(
            function.get("parameters"),
            self._spelling(request.markers),
            strict=function.get("strict") is not False,
        )
        header = self._header_grammar(function["name"])
        return tags.sequence(header, exactly(self.name_end), self.spacing, arguments)

    def _spelling(self, markers: Sequence[str]) -> TaggedSpelling:
        """What surrounds a key's name is found by writing one, whatever writes it."""
        around = {k: self._write_key(_HOLE, v).partition(_HOLE)[::2] for k, v in _SAMPLES.items()}
        key_open, key_close = map(exactly, self.key)
        value_open = tags.sequence(self.spacing, exactly(self.value[0])) if self.value[0] else None

        def argument(key: Json, kind: str, value: Json) -> Json:
            head, tail = around[kind]
            label = tags.sequence(key_open, head, key, tail, key_close)
            return tags.sequence(label, value_open, value, exactly(self.value[1]), self.spacing)

        def escape_key(key: str) -> str:
            head, tail = around["string"]
            written = self._write_key(key, "")
            read = (self.read_key or self.key_header.read_key)(written)
            if read is None or read.name != key or marker(self.key[1]).text in written:
                raise unwritable(key)
            return written.removeprefix(head).removesuffix(tail)

        ends = map(terminal_of, filter(None, (self.key[0], self.value[1], *self.call)))
        initials = {marker(self.key[1]).text[0], *(t[0] for t in markers if not t[0].isalnum())}
        return TaggedSpelling(
            argument=argument,
            escape_key=escape_key,
            not_in_keys="".join(sorted({*initials, *"\"'&<>[]"})),
            excludes=sorted({telltale for end in ends for telltale in end.telltales}),
            states_types=around["string"] != around["number"],
        )
