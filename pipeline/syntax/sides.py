"""What a format's two parts, its channels and its calls, owe the table of modes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Final, Literal, TypeAlias

from unspool.events import Message, ToolCall
from unspool.stages.calls.policy import MakeReader
from unspool.stages.lexing.modes import Mode, Rule
from unspool.stages.lexing.terminals import Mark

Spelling: TypeAlias = str | Mark

Opening: TypeAlias = Literal["turn", "reasoning", "content"]
"""What the prompt left open. Recordings store these words."""

ENDED: Final = "ended"
"""The mode after the end of the turn."""


def start_mode(opening: Opening) -> str:
    return f"start.{opening}"


class Channels(ABC):
    """How reasoning, content and any other text are told apart."""

    after_calls = "content"
    """The mode that follows a section of calls."""

    @abstractmethod
    def modes(self, calls: "Calls", stops: Sequence[Mark]) -> list[Mode]:
        """The modes outside calls, with a `start_mode` for each opening that can occur."""

    @abstractmethod
    def opening(self, prompt: str, tokens: frozenset[str]) -> Opening | None:
        """What the end of a prompt leaves open, or None if that lies further back."""

    @abstractmethod
    def write(self, message: Message, calls: str, opening: Opening) -> str:
        """The output that says `message`, given the text of its calls."""


class Calls(ABC):
    """How calls are written."""

    @abstractmethod
    def entries(self) -> list[Rule]:
        """The rules that lead from text into calls."""

    def first_entries(self) -> list[Rule]:
        """More such rules, which count only at the very start of the output."""
        return []

    @abstractmethod
    def modes(self, exit_to: str, stops: Sequence[Mark]) -> list[Mode]: ...

    @abstractmethod
    def reader(self) -> MakeReader: ...

    @abstractmethod
    def write(self, calls: Sequence[ToolCall]) -> str: ...
