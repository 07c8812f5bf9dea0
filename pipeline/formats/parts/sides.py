"""A format's two sides: its channels, which are all outside calls, and its calls.

Each side is one declaration that gives three things: modes for the lexer, a writer, and a grammar.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Final, Literal, TypeAlias

from unspool.events import Message, Role, ToolCall
from unspool.events.lexical import CONTENT, STRAY
from unspool.formats.parts.markers import MarkerLike, terminal_of
from unspool.grammars.grammar_request import Beginning, GrammarRequest
from unspool.part import Part
from unspool.requests.chat_request import Json
from unspool.stages.calls.reader import MakeReader
from unspool.stages.lexing.modes import Mode, Rule
from unspool.stages.lexing.terminals import Terminal, next_is

Opening: TypeAlias = Literal["turn", "reasoning", "content"]
"""What the prompt left open. Recordings store these words."""

ENDED: Final = "ended"
"""The mode after the end of the turn."""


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

    def guide(self) -> Json | None:
        """For all that follows an entry: it holds a call to its frame, and forces no value."""
        return None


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


def modes_of(
    channels: Channels,
    calls: Calls | None,
    stop: Sequence[MarkerLike],
    reserved: Sequence[MarkerLike],
) -> dict[str, Mode]:
    """The lexer's table, from the modes of both sides."""
    stops = list(map(terminal_of, stop))
    modes = [
        *channels.modes(calls, stops),
        *(calls.modes(channels.after_calls, stops) if calls else ()),
        Mode(ENDED, STRAY),
    ]
    # What must never pass for text: the reserved markers, then every control token.
    tokens = {token for mode in modes for rule in mode.rules for token in rule.terminal.tokens}
    longest_first = sorted(tokens, key=lambda token: (-len(token), token))
    misplaced = list(map(terminal_of, (*reserved, *longest_first)))
    return {mode.name: _completed(mode, stops, misplaced) for mode in modes}


def _completed(mode: Mode, stops: Sequence[Terminal], misplaced: Sequence[Terminal]) -> Mode:
    """Add the rules that hold everywhere, and one for each damaged spelling."""
    rules, last = list(mode.rules), []
    if mode.verbatim:
        rules += [Rule(stop.followed_by(next_is()), Role.END, ENDED) for stop in stops]
    elif mode.otherwise is None:
        rules += [Rule(stop, Role.END, ENDED, mode.unclosed) for stop in stops]
        then = mode.json.after_invalid if mode.json else None
        last = [Rule(terminal, Role.MISPLACED, then, damaged=True) for terminal in misplaced]
    damaged = [
        replace(
            rule,
            terminal=replace(rule.terminal, pattern=rule.terminal.damaged, damaged=None),
            slip=rule.slip or "A marker was incomplete or misspelled.",
            damaged=True,
        )
        for rule in rules
        if rule.terminal.damaged
    ]
    return replace(mode, rules=(*rules, *damaged, *last))
