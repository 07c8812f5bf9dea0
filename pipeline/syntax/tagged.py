"""Calls whose arguments are keys and raw values between markers."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from unspool.events import Role, ToolCall
from unspool.events.lexical import GAP, HEADER, JSON, KEY, VALUE
from unspool.stages.calls.header_json_reader import ReadHeader, plain_header
from unspool.stages.calls.policy import MakeReader
from unspool.stages.calls.tagged_reader import Key, ReadKey, TaggedReader
from unspool.stages.lexing.modes import JsonBody, Mode, Rule, slipping
from unspool.stages.lexing.terminals import SPACE, Mark, marker, next_is
from unspool.stages.limits import HELD_WHITESPACE
from unspool.syntax.delimited import CALL, Delimited
from unspool.syntax.header_json import WriteHeader, write_name
from unspool.syntax.sides import Spelling

_BEFORE_VALUE = "call.before_value"
_attribute = re.compile(r'\s*(\w+)\s*=\s*"([^"]*)"').match


def read_attributes(text: str, escapes: Mapping[str, str]) -> dict[str, str]:
    """The attributes of a tag; none if it holds anything else, which would be lost."""
    attributes, pos = {}, 0
    while found := _attribute(text, pos):
        value, pos = found[2], found.end()
        for escape, character in escapes.items() if "&" in value else ():
            value = value.replace(escape, character)
        attributes[found[1]] = value
    return {} if text[pos:].strip() else attributes


def _write_key(key: str, value: object) -> str:
    return key


@dataclass(frozen=True, kw_only=True)
class Tagged(Delimited):
    """`call[0]` NAME `name_end` (`key[0]` KEY `key[1]` `value[0]` VALUE `value[1]`)* `call[1]`"""

    key: tuple[Spelling, Spelling]
    value: tuple[Spelling | None, Spelling]
    """With no opening marker, a value begins where its key ends."""
    name_end: Spelling | None = None
    """With none, the name runs to the first key or the end of the call."""
    json_body: tuple[Spelling, Spelling] | None = None
    """Markers around all the arguments written as one JSON object, in place of keys and values."""
    empty_call: Spelling | None = None
    """Ends both the header and a call with no arguments."""
    implicit_value_ends: Sequence[Mark] = ()
    """Places at which a value ends although the model left out its closing marker."""
    read_header: ReadHeader = plain_header
    write_header: WriteHeader = write_name
    read_key: ReadKey = Key
    write_key: Callable[[str, object], str] = _write_key

    def call_modes(self, exits: tuple[Rule, ...], stops: Sequence[Mark]) -> list[Mode]:
        key_open, key_close = map(marker, self.key)
        body = [Rule(key_open, to=KEY)]
        modes = []
        if self.json_body is not None:
            json_open, json_close = map(marker, self.json_body)
            body.append(Rule(json_open, to=JSON))
            rules = (Rule(json_close, to=GAP), *exits)
            modes += [
                Mode(JSON, JSON, rules, json=JsonBody("call.after_json", "call.after_json")),
                Mode("call.after_json", GAP, rules),
            ]
        body += exits

        header = body
        if self.name_end is not None:
            slip = "A call's name lacked its closing marker."
            early = slipping((rule for rule in body if rule not in exits[1:]), slip)
            header = [Rule(marker(self.name_end), to=GAP), *early, *exits[1:]]
        if self.empty_call is not None:
            header = [replace(exits[0], mark=marker(self.empty_call)), *header]
        after_key = VALUE
        if self.value[0] is not None:
            after_key = _BEFORE_VALUE
            modes.append(Mode(after_key, GAP, (Rule(marker(self.value[0]), to=VALUE), *exits)))
        followers = [*(rule.mark for rule in body), *stops]
        return [
            *modes,
            Mode(CALL, HEADER, tuple(header)),
            Mode(GAP, GAP, tuple(body)),
            Mode(KEY, KEY, (Rule(key_close, to=after_key), *exits)),
            Mode(VALUE, VALUE, self._value_rules(followers), verbatim=True),
        ]

    def _value_rules(self, followers: Sequence[Mark]) -> tuple[Rule, ...]:
        """Nothing is escaped in a value, so only what follows its closing marker shows it real."""
        close = marker(self.value[1])
        # Whitespace past the limit closes the value too, and the drainer then names the limit.
        ahead = rf"{next_is(*followers)}|\s{{{HELD_WHITESPACE + 1}}}"
        # The end of one call and the start of another is text too, but likely a lost closer.
        opening, closing = self.call_marks
        suspects = close, closing.followed_by(SPACE + opening.any_spelling)
        quoted = (Rule(replace(mark, loose=None), Role.QUOTED) for mark in suspects)
        slip = "A value lacked its closing marker."
        implicit = (Rule(mark, to=GAP, slip=slip) for mark in self.implicit_value_ends)
        return Rule(close.followed_by(ahead), to=GAP), *implicit, *quoted

    def reader(self) -> MakeReader:
        return partial(TaggedReader, read_header=self.read_header, read_key=self.read_key)

    def write_body(self, call: ToolCall, index: int) -> str:
        key_open, key_close = (marker(spelling).text for spelling in self.key)
        value_open = "" if self.value[0] is None else self.spacing + marker(self.value[0]).text
        name_end = "" if self.name_end is None else marker(self.name_end).text
        parts = [self.write_header(call, index) + name_end]
        for key, value in json.loads(call.arguments).items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            head = key_open + self.write_key(key, value) + key_close + value_open
            parts.append(head + text + marker(self.value[1]).text)
        return self.spacing.join([*parts, ""])
