"""A format is a product of parts."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from functools import cached_property
from typing import Any

from unspool.events import Message, Role
from unspool.events.lexical import STRAY
from unspool.grammars.grammar_request import Grammar
from unspool.prompts.prompt import Renderer
from unspool.stages.calls.policy import MakeReader
from unspool.stages.lexing.modes import Mode, Rule, Table
from unspool.stages.lexing.terminals import Mark, marker, next_is
from unspool.syntax.sides import ENDED, Calls, Channels, Opening, Spelling


class Start(Enum):
    """Whether the prompt leaves reasoning open, for callers who do not pass the prompt."""

    CONTENT = "never"
    REASONING = "always"
    REASONING_UNLESS_OFF = "unless thinking is off"
    REASONING_IF_ON = "if thinking is on"

    def opening(self, thinking: bool | None) -> Opening:
        if self is Start.REASONING_UNLESS_OFF:
            return "turn" if thinking is False else "reasoning"
        opened = self is Start.REASONING or (self is Start.REASONING_IF_ON and thinking)
        return "reasoning" if opened else "turn"


@dataclass(frozen=True)
class Dialects:
    """For a family whose checkpoints spell the same markers differently."""

    pattern: re.Pattern[str]
    """Matches any marker of any dialect; its first group names the dialect."""
    build: "Callable[[str], Format]"
    usual: Callable[[str], str]
    """The dialect of a model id, for a grammar that has no tokenizer or prompt to go by."""

    def named_in(self, texts: Iterable[str]) -> str | None:
        """The dialect of the first of `texts` that has a marker, going by its last marker."""
        for text in texts:
            if found := self.pattern.findall(text):
                return str(found[-1])
        return None

    def settle(self, first_marker: str) -> Table:
        return self.build(self.named_in([first_marker]) or "").table


@dataclass(frozen=True, eq=False)
class Format:
    """How one family of models writes a turn."""

    name: str
    models: Sequence[str] = ()
    """Patterns for the model ids that use it, in lower case with "-" for "_", ":" and spaces."""
    start: Start = Start.CONTENT
    _: KW_ONLY
    title: str = ""
    """The models, in words."""
    channels: Channels
    calls: Calls
    stop: Sequence[Spelling] = ()
    """The markers that end a turn."""
    reserved: Sequence[Spelling] = ()
    """Other control tokens, which have no place in a turn."""
    unspoken: Sequence[str] = ()
    """End tokens that look like prose, and so count only by id."""
    dialects: Dialects | None = None
    prompt: Renderer | None = None
    grammar: Grammar | None = None

    def __repr__(self) -> str:
        return f"<Format {self.name}>"

    def replace(self, **changes: Any) -> "Format":
        """A variant of this format."""
        return dataclasses.replace(self, **changes)

    def in_dialect(self, dialect: str | None) -> "Format":
        return self if self.dialects is None or dialect is None else self.dialects.build(dialect)

    def tokens_in(self, prompt: str) -> frozenset[str]:
        """The control tokens, as `prompt` spells them."""
        return self.in_dialect(
            self.dialects.named_in([prompt]) if self.dialects else None
        ).table.tokens

    def write(self, message: Message, thinking: bool | None = None) -> str:
        """The output with which a model would say `message`, without its stop token."""
        calls = self.calls.write(message.tool_calls)
        return self.channels.write(message, calls, self.start.opening(thinking))

    @cached_property
    def reader(self) -> MakeReader:
        return self.calls.reader()

    @cached_property
    def table(self) -> Table:
        stops = [marker(spelling) for spelling in self.stop]
        modes = [
            *self.channels.modes(self.calls, stops),
            *self.calls.modes(self.channels.after_calls, stops),
            Mode(ENDED, STRAY),
        ]
        misplaced = self._misplaced([rule.mark for mode in modes for rule in mode.rules])
        return Table(
            {mode.name: _complete(mode, stops, misplaced) for mode in modes},
            end_tokens=tuple(stop.text for stop in stops),
            unspoken=tuple(self.unspoken),
            settle=self.dialects.settle if self.dialects else None,
        )

    def _misplaced(self, marks: Sequence[Mark]) -> list[Mark]:
        """What must never pass for text: the reserved markers, then every control token."""
        tokens = {token for mark in marks for token in mark.tokens}
        longest_first = sorted(tokens, key=lambda token: (-len(token), token))
        return [marker(spelling) for spelling in (*self.reserved, *longest_first)]


def _complete(mode: Mode, stops: Sequence[Mark], misplaced: Sequence[Mark]) -> Mode:
    """Add the rules that hold everywhere, and one for each damaged spelling."""
    rules, last = list(mode.rules), []
    if mode.verbatim:
        rules += [Rule(stop.followed_by(next_is()), Role.END, ENDED) for stop in stops]
    elif mode.otherwise is None:
        rules += [Rule(stop, Role.END, ENDED) for stop in stops]
        then = mode.json.after_invalid if mode.json else None
        last = [Rule(mark, Role.MISPLACED, then, damaged=True) for mark in misplaced]
    damaged = [
        dataclasses.replace(
            rule,
            mark=dataclasses.replace(rule.mark, pattern=rule.mark.loose, loose=None),
            slip=rule.slip or "A marker was incomplete.",
            damaged=True,
        )
        for rule in rules
        if rule.mark.loose
    ]
    return dataclasses.replace(mode, rules=(*rules, *damaged, *last))
