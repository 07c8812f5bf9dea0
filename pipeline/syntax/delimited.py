"""What all call syntaxes share: markers around each call, and perhaps around a section of them."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

from unspool.events import Role, ToolCall
from unspool.events.lexical import CONTENT, GAP, STRAY
from unspool.stages.lexing.modes import RESUME, JsonBody, Mode, Rule, spaced
from unspool.stages.lexing.terminals import NEVER, NOTHING, Mark, marker
from unspool.syntax.sides import Calls, Spelling

CALL: Final = "call"
"""The mode that a call's opening marker leads to."""
SECTION: Final = "section"
BETWEEN: Final = "between"
"""After a call that stands in no section, where text is content again."""


@dataclass(frozen=True, kw_only=True)
class Delimited(Calls):
    call: tuple[Spelling, Spelling | None]
    section: tuple[Spelling, Spelling] | None = None
    spacing: str = ""
    """The whitespace that the template writes between markers. Any is accepted."""
    separator: str | None = None
    """What it writes between two calls, if not `spacing`."""
    loose_call: Mark | None = None
    """What opens a call with no section around it, where `call[0]` is too like prose."""

    @property
    def call_marks(self) -> tuple[Mark, Mark]:
        return marker(self.call[0]), marker(self.call[1] or NEVER)

    @abstractmethod
    def call_modes(self, exits: tuple[Rule, ...], stops: Sequence[Mark]) -> list[Mode]:
        """The modes inside a call, from `CALL` on. `exits` begins with the call's own closer."""

    @abstractmethod
    def write_body(self, call: ToolCall, index: int) -> str:
        """What stands between a call's two markers."""

    def entries(self) -> list[Rule]:
        call = Rule(self.loose_call or self.call_marks[0], Role.CALL_OPEN, CALL, resume=BETWEEN)
        if self.section is None:
            return [call]
        section = Rule(marker(self.section[0]), Role.SECTION_OPEN, SECTION, resume=SECTION)
        return [section, replace(call, slip="A call began with no section around it.")]

    def modes(self, exit_to: str, stops: Sequence[Mark]) -> list[Mode]:
        opening, closing = self.call_marks
        exits, modes = [Rule(opening, Role.CALL_OPEN, CALL)], []
        if self.section is not None:
            exits.append(Rule(marker(self.section[1]), Role.SECTION_CLOSE, exit_to))
            unclosed = "The section of calls was never closed."
            modes.append(Mode(SECTION, STRAY, tuple(exits), unclosed=unclosed))
        modes.append(Mode(BETWEEN, CONTENT, spaced(exits), Rule(NOTHING, to=exit_to)))
        close = Rule(closing, Role.CALL_CLOSE, RESUME)
        # A bracket, or a marker that is only a place, means something else inside a call.
        distinct = (rule for rule in exits if len(rule.mark.text) > 1)
        return [*modes, *self.call_modes((close, *distinct), stops)]

    def write(self, calls: Sequence[ToolCall]) -> str:
        opening, closing = (mark.text for mark in self.call_marks)
        parts = [opening + self.write_body(call, i) + closing for i, call in enumerate(calls)]
        text = (self.spacing if self.separator is None else self.separator).join(parts)
        if parts and self.section is not None:
            return self.spacing.join(
                [marker(self.section[0]).text, text, marker(self.section[1]).text]
            )
        return text


def json_body(ends_call: bool, outline: bool = False) -> JsonBody:
    """With `ends_call`, the balancing brace ends the call, and no marker has to."""
    return JsonBody(
        GAP, GAP, outline, Rule(NOTHING, Role.CALL_CLOSE, RESUME) if ends_call else None
    )
