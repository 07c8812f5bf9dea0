"""What all call syntaxes share: markers around each call, and perhaps around a section of them."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from unspool.events import Role, ToolCall
from unspool.events.lexical import STRAY
from unspool.formats.parts import Calls, Spelling
from unspool.stages.lexing.marks import NOTHING, Mark, marker
from unspool.stages.lexing.modes import Mode, Rule

CALL: Final = "call"
"""The mode that a call's opening marker leads to."""
SECTION: Final = "section"
BETWEEN: Final = "between"


@dataclass(frozen=True, kw_only=True)
class Delimited(Calls):
    call: tuple[Spelling, Spelling]
    section: tuple[Spelling, Spelling] | None = None
    spacing: str = ""
    """The whitespace that the template writes between markers. Any is accepted."""

    @abstractmethod
    def call_modes(self, exits: tuple[Rule, ...], stops: Sequence[Mark]) -> list[Mode]:
        """The modes inside a call, from `CALL` on. `exits` begins with the call's own closer."""

    @abstractmethod
    def write_body(self, call: ToolCall, index: int) -> str:
        """What stands between a call's two markers."""

    def entries(self) -> list[Rule]:
        call = marker(self.call[0])
        if self.section is None:
            return [Rule(call, Role.CALL_OPEN, CALL)]
        slip = "A call began with no section around it."
        return [Rule(marker(self.section[0]), to=SECTION), Rule(call, Role.CALL_OPEN, CALL, slip)]

    def modes(self, exit_to: str, stops: Sequence[Mark]) -> list[Mode]:
        opening, closing = map(marker, self.call)
        next_call = Rule(opening, Role.CALL_OPEN, CALL)
        if self.section is None:
            again = Rule(opening.after_space(), Role.CALL_OPEN, CALL)
            around = Mode(BETWEEN, "content", (again,), Rule(NOTHING, to=exit_to))
            exits: tuple[Rule, ...] = (next_call,)
        else:
            exits = (next_call, Rule(marker(self.section[1]), Role.SECTION_CLOSE, exit_to))
            around = Mode(SECTION, STRAY, exits, unclosed="The section of calls was never closed.")
        close = Rule(closing, Role.CALL_CLOSE, around.name)
        return [around, *self.call_modes((close, *exits), stops)]

    def write(self, calls: Sequence[ToolCall]) -> str:
        opening, closing = (marker(spelling).text for spelling in self.call)
        parts = [opening + self.write_body(call, i) + closing for i, call in enumerate(calls)]
        if parts and self.section is not None:
            parts = [marker(self.section[0]).text, *parts, marker(self.section[1]).text]
        return self.spacing.join(parts)
