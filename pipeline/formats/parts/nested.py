"""Calls whose arguments are nested elements, each with its key for a tag.

    header --name_end--> gap --opening--> key --tag_end--> value --opening--> key ...
                          ^--tag_end-- closing key <--closing--'

The lexer finds the tags. Pairing them takes a stack, which is the reader's job.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final

import regex

from unspool.events import Role, ToolCall, UsageError
from unspool.events.lexical import GAP, HEADER, KEY, VALUE
from unspool.formats.parts.delimited import CALL, Headed
from unspool.formats.parts.markers import (
    MarkerLike,
    exactly,
    lacks_text,
    marker,
    terminal_of,
    text_of,
)
from unspool.grammars import tags
from unspool.grammars.grammar_request import GrammarRequest, unwritable
from unspool.grammars.raw_values import ElementSpelling
from unspool.requests.chat_request import Json
from unspool.stages.calls.nested_reader import NestedReader
from unspool.stages.calls.reader import MakeReader
from unspool.stages.lexing.modes import Mode, Rule, slipping
from unspool.stages.lexing.terminals import Terminal, lookahead

_CLOSING_KEY: Final = "call.closing_key"


@dataclass(frozen=True, kw_only=True)
class Nested(Headed):
    """`call[0]` NAME `name_end` (`element[0]` KEY `tag_end` VALUE `element[1]` KEY `tag_end`)* ...

    A value is raw text, or more elements: the members of an object, or the items of an array.
    """

    element: tuple[MarkerLike, MarkerLike]
    """What stands before the key in an opening tag, and in a closing one."""
    tag_end: MarkerLike = field(default=marker(">", token=False))
    """What stands after the key in both."""
    item: str = "item"
    """The key of each item of an array."""
    name_end: MarkerLike | None = None
    """With none, the name runs to the first element or the end of the call."""

    def _faults(self) -> Iterator[str]:
        yield from super()._faults()
        if lacks_text(*self.element, self.tag_end, self.name_end):
            yield "a marker must not be empty"
        elif self.call[1] is None:
            yield "a call needs a closing marker"
        elif text_of(self.element[0]).startswith(text_of(self.element[1])):
            yield "an element's opening marker must not begin with its closing one"
        elif not self._can_write(self.item):
            yield f"item cannot be {self.item!r}, which no tag can hold"

    def call_modes(self, exits: tuple[Rule, ...], stops: Sequence[Terminal]) -> list[Mode]:
        opening, closing = map(terminal_of, self.element)
        tag_end = terminal_of(self.tag_end)
        # The longer markers first: a call's own may begin as an element's do.
        onward = (*exits, Rule(closing, to=_CLOSING_KEY), Rule(opening, to=KEY))
        header = onward
        if self.name_end is not None:
            early = slipping(onward, "A call's name lacked its closing marker.")
            header = (Rule(terminal_of(self.name_end), to=GAP), *early)
        # A control token that begins no tag is what is left of one, so the value's end is unknown.
        tokens = dict.fromkeys((*opening.tokens, *closing.tokens))
        remains = (Rule(terminal_of(token), Role.MISPLACED, damaged=True) for token in tokens)
        # Between elements no value is open, and it may be all that is left of an opening tag.
        bare = (Rule(terminal_of(token), Role.NO_OPENER, damaged=True) for token in opening.tokens)
        next_tag = lookahead(
            f"{opening.pattern}|{closing.pattern}", starts=opening.starts + closing.starts
        )
        closed = Rule(tag_end, Role.ELEMENT_CLOSE, GAP)
        unended = replace(closed, terminal=next_tag, slip="A marker was incomplete.")
        return [
            Mode(CALL, HEADER, header),
            Mode(GAP, GAP, (*onward, *bare)),
            Mode(KEY, KEY, (Rule(tag_end, Role.KEY_END, VALUE), *onward)),
            Mode(VALUE, VALUE, (*onward, *remains), verbatim=True),
            Mode(_CLOSING_KEY, KEY, (closed, unended, *exits)),
        ]

    def reader(self) -> MakeReader:
        return partial(
            NestedReader,
            read_header=self.header.read_header,
            item=self.item,
            reserved=self._reserved,
        )

    @property
    def _reserved(self) -> list[str]:
        """The keys whose closing tag would be that of the call, or of its section."""
        tag = f"{re.escape(marker(self.element[1]).text)}(.*){re.escape(marker(self.tag_end).text)}"
        closers = filter(None, (self.call[1], self.section and self.section[1]))
        return [found[1] for end in closers if (found := re.fullmatch(tag, marker(end).text))]

    def _can_write(self, key: str) -> bool:
        tag = text_of(self.element[0]) + key + text_of(self.tag_end)
        others = self.call_marks[0], terminal_of(self.element[1])
        return not (
            key in self._reserved
            or any(text in key for text in ("\n", marker(self.tag_end).text, *self._excludes))
            or any(regex.match(other.pattern, tag) for other in others)
        )

    @property
    def _excludes(self) -> list[str]:
        """What raw text must not hold."""
        marks = filter(None, (*self.element, *self.call, self.section and self.section[1]))
        return sorted({text for mark in marks for text in terminal_of(mark).telltales})

    def write_body(self, call: ToolCall, index: int) -> str:
        header = self.header.write_header(call, index) + text_of(self.name_end)
        return header + self._write(json.loads(call.arguments))

    def _write(self, value: Any) -> str:
        if isinstance(value, list):
            return "".join(self._write_element(self.item, item) for item in value)
        if isinstance(value, dict):
            return "".join(self._write_element(key, member) for key, member in value.items())
        return value if isinstance(value, str) else json.dumps(value)

    def _write_element(self, key: str, value: Any) -> str:
        if not self._can_write(key):
            raise UsageError(f"the key {key!r:.80} cannot be written as a tag")
        opening, closing = (text_of(mark) + key + text_of(self.tag_end) for mark in self.element)
        return opening + self._write(value) + closing

    def _body_grammar(self, function: Json, request: GrammarRequest) -> Json:
        def check_key(key: str) -> None:
            if not self._can_write(key):
                raise unwritable(key)

        opening, closing = map(text_of, self.element)
        markers = (text_of(self.tag_end), *self._excludes, *request.markers)
        spelling = ElementSpelling(
            opening=opening,
            closing=closing,
            tag_end=text_of(self.tag_end),
            item=self.item,
            excludes=tuple(self._excludes),
            not_in_keys="".join(sorted({text[0] for text in markers if not text[0].isalnum()})),
            reserved=self._reserved,
            check_key=check_key,
        )
        arguments = request.values.nested_arguments(
            function.get("parameters"), spelling, strict=function.get("strict") is not False
        )
        header = self._header_grammar(function["name"])
        return tags.sequence(header, exactly(self.name_end), arguments)
