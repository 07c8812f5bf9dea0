"""Calls that are one JSON object, with the name and the arguments as its members."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from unspool.events import Role, ToolCall
from unspool.events.lexical import GAP, JSON
from unspool.stages.calls.envelope_reader import EnvelopeReader
from unspool.stages.calls.json_text import quote
from unspool.stages.calls.policy import MakeReader
from unspool.stages.lexing.modes import Mode, Rule
from unspool.stages.lexing.terminals import SPACE, Mark, lookahead
from unspool.syntax.delimited import BETWEEN, CALL, Delimited, json_body


def _unannounced(skipping: str) -> Rule:
    return Rule(lookahead(r"\{", skipping=skipping), Role.CALL_OPEN, CALL, resume=BETWEEN)


@dataclass(frozen=True, kw_only=True)
class Envelope(Delimited):
    """`call[0]` {"name": NAME, "arguments": JSON} `call[1]`"""

    arguments_key: str = "arguments"
    """The one that is written. Both "arguments" and "parameters" are read."""
    bare: bool = False
    """An object at the start of the output, or after another, may be a call with no marker."""

    def first_entries(self) -> list[Rule]:
        return [_unannounced(SPACE)] if self.bare else []

    def modes(self, exit_to: str, stops: Sequence[Mark]) -> list[Mode]:
        another = (_unannounced(f"{SPACE}[,;]?{SPACE}"),) if self.bare else ()
        return [
            replace(mode, rules=mode.rules + another) if mode.name == BETWEEN else mode
            for mode in super().modes(exit_to, stops)
        ]

    def call_modes(self, exits: tuple[Rule, ...], stops: Sequence[Mark]) -> list[Mode]:
        body = json_body(self.call[1] is None, outline=True)
        return [Mode(CALL, JSON, exits, json=body), Mode(GAP, GAP, exits)]

    def reader(self) -> MakeReader:
        return partial(EnvelopeReader, bare=self.bare)

    def write_body(self, call: ToolCall, index: int) -> str:
        members = f'"name": {quote(call.name)}, "{self.arguments_key}": {call.arguments}'
        return f"{self.spacing}{{{members}}}{self.spacing}"
