"""What all call syntaxes share: markers around each call, and perhaps around a section of them."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

from unspool.events import Role, ToolCall
from unspool.events.lexical import CONTENT, STRAY
from unspool.formats.parts import Calls, Spelling
from unspool.stages.lexing.marks import NOTHING, Mark, marker
from unspool.stages.lexing.modes import RESUME, Mode, Rule, spaced

CALL: Final = "call"
"""The mode that a call's opening marker leads to."""
SECTION: Final = "section"
BETWEEN: Final = "between"
"""After a call that stands in no section, where text is content again."""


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
        call = Rule(marker(self.call[0]), Role.CALL_OPEN, CALL, resume=BETWEEN)
        if self.section is None:
            return [call]
        section = Rule(marker(self.section[0]), to=SECTION, resume=SECTION)
        return [section, replace(call, slip="A call began with no section around it.")]

    def modes(self, exit_to: str, stops: Sequence[Mark]) -> list[Mode]:
        opening, closing = map(marker, self.call)
        exits, modes = [Rule(opening, Role.CALL_OPEN, CALL)], []
        if self.section is not None:
            exits.append(Rule(marker(self.section[1]), Role.SECTION_CLOSE, exit_to))
            unclosed = "The section of calls was never closed."
            modes.append(Mode(SECTION, STRAY, tuple(exits), unclosed=unclosed))
        modes.append(Mode(BETWEEN, CONTENT, spaced(exits), Rule(NOTHING, to=exit_to)))
        close = Rule(closing, Role.CALL_CLOSE, RESUME)
        return [*modes, *self.call_modes((close, *exits), stops)]

    def write(self, calls: Sequence[ToolCall]) -> str:
        opening, closing = (marker(spelling).text for spelling in self.call)
        parts = [opening + self.write_body(call, i) + closing for i, call in enumerate(calls)]
        if parts and self.section is not None:
            parts = [marker(self.section[0]).text, *parts, marker(self.section[1]).text]
        return self.spacing.join(parts)
