"""Calls that are a header and then a JSON object."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from unspool.events import ToolCall
from unspool.events.lexical import GAP, HEADER, JSON
from unspool.stages.calls.header_json_reader import HeaderJsonReader, ReadHeader, plain_header
from unspool.stages.calls.policy import MakeReader
from unspool.stages.lexing.modes import Mode, Rule, slipping
from unspool.stages.lexing.terminals import Mark, marker
from unspool.syntax.delimited import CALL, Delimited, json_body
from unspool.syntax.sides import Spelling

WriteHeader = Callable[[ToolCall, int], str]


def write_name(call: ToolCall, index: int) -> str:
    return call.name


@dataclass(frozen=True, kw_only=True)
class HeaderJson(Delimited):
    """`call[0]` HEADER `arguments` JSON `call[1]`"""

    arguments: Spelling
    in_header: Sequence[Spelling] = ()
    """Markers that belong to the header's text."""
    ends_at_brace: bool = False
    """The call is complete with its JSON. Always so where it has no closing marker."""
    read_header: ReadHeader = plain_header
    write_header: WriteHeader = write_name

    def call_modes(self, exits: tuple[Rule, ...], stops: Sequence[Mark]) -> list[Mode]:
        close, *others = exits
        bare = slipping([close], "A call had no marker for its arguments.")
        inner = (Rule(marker(spelling)) for spelling in self.in_header)
        return [
            Mode(CALL, HEADER, (Rule(marker(self.arguments), to=JSON), *inner, *bare, *others)),
            Mode(JSON, JSON, exits, json=json_body(self.ends_at_brace or self.call[1] is None)),
            Mode(GAP, GAP, exits),
        ]

    def reader(self) -> MakeReader:
        return partial(HeaderJsonReader, read_header=self.read_header)

    def write_body(self, call: ToolCall, index: int) -> str:
        return self.write_header(call, index) + marker(self.arguments).text + call.arguments
