"""Reads a second shape of call, which a family also writes at times. That one is never written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Final

from unspool.events import Code, Marker, ToolCall
from unspool.events.lexical import CONTENT, JSON
from unspool.formats.parts.delimited import HeaderJson
from unspool.formats.parts.envelope import Envelope, EnvelopeList
from unspool.formats.parts.markers import terminal_of
from unspool.formats.parts.sides import Calls
from unspool.grammars.grammar_request import Beginning, GrammarRequest
from unspool.requests.chat_request import Json
from unspool.stages.calls.reader import MakeReader, Reader
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.lexing.modes import Mode, Rule, slipping
from unspool.stages.lexing.terminals import SPACE, Terminal
from unspool.stages.limits import Limits

_PREFIX: Final = "also."
_AN_OBJECT: Final = rf"{SPACE}\{{"
_OTHER_SHAPE: Final = "A call had another shape than is usual."


def both_shapes(calls: Calls | None) -> Calls | None:
    return calls and _with_others(calls)


def _with_others(calls: Calls) -> Calls:
    return calls if calls.also is None else _Both(calls, _with_others(calls.also))


def can_be_told_apart(calls: Calls) -> bool:
    """Whether the first marker of a call shows which of the shapes must read it."""
    if calls.also is None:
        return True
    if isinstance(calls.also, HeaderJson):
        return isinstance(calls, EnvelopeList) and calls.also.also is None
    return isinstance(calls.also, Envelope | EnvelopeList) and can_be_told_apart(calls.also)


@dataclass(frozen=True)
class _Both(Calls):
    """They may share an opening marker, so what follows that tells them apart."""

    usual: Calls
    second: Calls

    def entries(self) -> list[Rule]:
        rules, ahead = self.second.entries(), _AN_OBJECT
        if isinstance(self.second, HeaderJson):
            ends = (self.second.arguments, *self.second.in_header)
            ahead = rf"[\w.-]{{1,256}}+(?:{'|'.join(terminal_of(e).any_spelling for e in ends)})"
            rules = list(slipping(rules, _OTHER_SHAPE, Code.IRREGULAR_SYNTAX))
        guarded = (replace(rule, terminal=rule.terminal.followed_by(ahead)) for rule in rules)
        return [*map(self._renamed, guarded), *self.usual.entries()]

    def first_entries(self) -> list[Rule]:
        return [*self.usual.first_entries(), *map(self._renamed, self.second.first_entries())]

    def modes(self, exit_to: str, stops: Sequence[Terminal]) -> list[Mode]:
        second = map(self._renamed_mode, self.second.modes(exit_to, stops))
        return [*self.usual.modes(exit_to, stops), *second]

    def reader(self, is_a_slip: bool = False) -> MakeReader:
        if not isinstance(self.usual, Envelope | EnvelopeList):
            assert isinstance(self.second, Envelope | EnvelopeList | _Both)
            return partial(_by_body, self.usual.reader(), self.second.reader(is_a_slip=True))
        usual = self.usual.reader(is_a_slip)
        if isinstance(self.second, Envelope | EnvelopeList | _Both):
            return partial(_by_place, usual, self.second.reader(is_a_slip))
        return partial(_by_body, self.second.reader(), usual)

    def write(self, calls: Sequence[ToolCall]) -> str:
        return self.usual.write(calls)

    def grammar(self, request: GrammarRequest, first: bool = False) -> Json:
        # The first call may omit its opening marker only if the usual shape itself allows that.
        return self.usual.grammar(request, first and bool(self.usual.first_entries()))

    def beginnings(self) -> list[Beginning]:
        return [*self.usual.beginnings(), *self.second.beginnings()]

    def _name(self, name: str) -> str:
        return _PREFIX + name if name in self._second_modes else name

    @cached_property
    def _second_modes(self) -> set[str]:
        return {mode.name for mode in self.second.modes("", ())}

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
    other: MakeReader, envelope: MakeReader, tools: Toolbox, limits: Limits, opening: Marker
) -> Reader:
    return (envelope if opening.next_channel == JSON else other)(tools, limits, opening)


def _by_place(
    usual: MakeReader, second: MakeReader, tools: Toolbox, limits: Limits, opening: Marker
) -> Reader:
    """Between two envelopes, all that matters is whether the call stands bare in the content."""
    return (second if opening.channel == CONTENT else usual)(tools, limits, opening)
