"""A format's two sides: its channels, which are all outside calls, and its calls.

Each side is one declaration that gives three things: modes for the lexer, a writer, and a grammar.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final, Literal, TypeAlias

from unspool.events import Message, ToolCall
from unspool.events.lexical import CONTENT
from unspool.grammars.free_text import Beginning
from unspool.grammars.grammar_request import GrammarRequest
from unspool.part import Part
from unspool.requests.chat_request import Json
from unspool.stages.calls.reader import MakeReader
from unspool.stages.lexing.modes import Mode, Rule
from unspool.stages.lexing.terminals import Terminal

Opening: TypeAlias = Literal["turn", "reasoning", "content"]
"""What the prompt left open. Recordings store these words."""

ENDED: Final = "ended"
"""The mode after the end of the turn."""


def start_mode(opening: Opening) -> str:
    return f"start.{opening}"


@dataclass(frozen=True)
class Calls(Part, ABC):
    """How calls are written."""

    also: "Calls | None" = field(default=None, kw_only=True)
    """A shape that the model writes at times in place of this one. It is only ever read."""

    @abstractmethod
    def entries(self) -> list[Rule]:
        """The rules that lead from text into calls."""

    def first_entries(self) -> list[Rule]:
        """More such rules, which count only where the answer would begin."""
        return []

    @abstractmethod
    def modes(self, exit_to: str, stops: Sequence[Terminal]) -> list[Mode]: ...

    @abstractmethod
    def reader(self) -> MakeReader: ...

    @abstractmethod
    def write(self, calls: Sequence[ToolCall]) -> str: ...

    @abstractmethod
    def grammar(self, request: GrammarRequest, first: bool = False) -> Json:
        """One call or several. With `first`, they may begin as `first_entries` allow."""

    def beginnings(self) -> list[Beginning]:
        """What an answer must keep to, so that no first entry takes it for a call."""
        return []


@dataclass(frozen=True)
class Channels(Part, ABC):
    """How reasoning, content and any other text are told apart."""

    after_calls = CONTENT
    """The mode that follows a section of calls."""

    @property
    @abstractmethod
    def reasoning_markers(self) -> tuple[str, str] | None:
        """What opens and what closes reasoning, if there is any."""

    @abstractmethod
    def modes(self, calls: Calls | None, stops: Sequence[Terminal]) -> list[Mode]:
        """The modes outside calls, with a `start_mode` for each opening that can occur."""

    @abstractmethod
    def opening(self, prompt: str, tokens: frozenset[str]) -> Opening | None:
        """What the end of a prompt leaves open, or None if that lies further back."""

    @abstractmethod
    def write(self, message: Message, calls: Calls | None, opening: Opening) -> str:
        """The output that says `message`."""

    @abstractmethod
    def grammar(self, request: GrammarRequest, calls: Calls | None) -> Json:
        """The whole turn."""


def entries_of(calls: Calls | None) -> list[Rule]:
    return [] if calls is None else calls.entries()


def calls_in(message: Message, calls: Calls | None) -> str:
    return calls.write(message.tool_calls) if calls and message.tool_calls else ""
