"""Reads a second shape of call, which a family also writes at times. That one is never written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Final

from unspool.events import Marker, ToolCall
from unspool.events.lexical import CONTENT, JSON
from unspool.grammars.free_text import Beginning
from unspool.grammars.grammar_request import GrammarRequest
from unspool.requests.chat_request import Json
from unspool.stages.calls.reader import MakeReader, Reader
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.lexing.modes import Mode, Rule
from unspool.stages.lexing.terminals import SPACE, Terminal
from unspool.stages.limits import Limits
from unspool.syntax.envelope import Envelope, EnvelopeList
from unspool.syntax.sides import Calls

_PREFIX: Final = "also."
_AN_OBJECT: Final = rf"{SPACE}\{{"


def both_shapes(calls: Calls | None) -> Calls | None:
    return calls if calls is None or calls.also is None else _Both(calls, calls.also)


@dataclass(frozen=True)
class _Both(Calls):
    """They may share an opening marker. The second is an envelope, so a brace tells them apart."""

    usual: Calls
    second: Calls

    def entries(self) -> list[Rule]:
        guarded = (
            replace(rule, terminal=rule.terminal.followed_by(_AN_OBJECT))
            for rule in self.second.entries()
        )
        return [*map(self._renamed, guarded), *self.usual.entries()]

    def first_entries(self) -> list[Rule]:
        return [*self.usual.first_entries(), *map(self._renamed, self.second.first_entries())]

    def modes(self, exit_to: str, stops: Sequence[Terminal]) -> list[Mode]:
        second = map(self._renamed_mode, self.second.modes(exit_to, stops))
        return [*self.usual.modes(exit_to, stops), *second]

    def reader(self) -> MakeReader:
        assert isinstance(self.second, Envelope | EnvelopeList)
        if isinstance(self.usual, Envelope | EnvelopeList):
            return partial(_by_place, self.usual.reader(), self.second.reader())
        return partial(_by_body, self.usual.reader(), self.second.reader(is_a_slip=True))

    def write(self, calls: Sequence[ToolCall]) -> str:
        return self.usual.write(calls)

    def grammar(self, request: GrammarRequest, first: bool = False) -> Json:
        # The first call may omit its opening marker only if the usual shape itself allows that.
        return self.usual.grammar(request, first and bool(self.usual.first_entries()))

    def beginnings(self) -> list[Beginning]:
        return [*self.usual.beginnings(), *self.second.beginnings()]

    def _name(self, name: str) -> str:
        return _PREFIX + name if any(m.name == name for m in self.second.modes("", ())) else name

    def _renamed(self, rule: Rule) -> Rule:
        to, resume = (name and self._name(name) for name in (rule.to, rule.resume))
        return replace(rule, to=to, resume=resume)

    def _renamed_mode(self, mode: Mode) -> Mode:
        body = mode.json and replace(
            mode.json,
            after=self._name(mode.json.after),
            after_invalid=self._name(mode.json.after_invalid),
        )
        rules = tuple(map(self._renamed, mode.rules))
        return replace(mode, name=_PREFIX + mode.name, rules=rules, json=body)


def _by_body(
    usual: MakeReader, second: MakeReader, tools: Toolbox, limits: Limits, opening: Marker
) -> Reader:
    return (second if opening.next_channel == JSON else usual)(tools, limits, opening)


def _by_place(
    usual: MakeReader, second: MakeReader, tools: Toolbox, limits: Limits, opening: Marker
) -> Reader:
    """Between two envelopes, all that matters is whether the call stands bare in the content."""
    return (second if opening.channel == CONTENT else usual)(tools, limits, opening)
