"""A format as it reads in the fields of a chat, where some markers or all are gone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from unspool.events import Role
from unspool.events.lexical import CONTENT, REASONING
from unspool.formats.parts.format import Format
from unspool.formats.parts.headed_messages import Messages
from unspool.formats.parts.markers import terminal_of
from unspool.formats.parts.sides import Calls, entries_of
from unspool.identity_cache import once_per_object
from unspool.stages.lexing.modes import Mode, Rule, Table, start_mode
from unspool.stages.lexing.terminals import NOTHING, SPACE, Terminal, lookahead

_TURN, _IN_REASONING = start_mode("turn"), start_mode("reasoning")


@once_per_object
def field_table(format: Format) -> Table:
    """The format's table, in which a field may begin with either tag of reasoning, or with none."""
    channels = format.channels
    if isinstance(channels, Messages):
        fields = {name: getattr(channels, name) for name in Messages.__dataclass_fields__}
        format = format.replace(channels=_OptionalHeadings(**fields))
    return _with_any_beginning(format.table)


@once_per_object
def call_openers(format: Format) -> Mode:
    """A mode with the markers that begin the format's calls, and those of a call's heading."""
    rules = [rule for rule in format.call_entries if rule.to is not None]
    if isinstance(format.channels, Messages):
        starts = "|".join(re.escape(s.lstrip()) for s in format.channels.heading_starts)
        rules.append(Rule(lookahead(starts or "(?!)")))
    return Mode("openers", CONTENT, tuple(rules))


def _with_any_beginning(table: Table) -> Table:
    modes = dict(table.modes)
    if REASONING in modes and _IN_REASONING in modes:
        openers = [rule for rule in modes[CONTENT].rules if rule.to == REASONING]
        closers = [
            replace(rule, role=Role.FRAMING)
            for rule in modes[REASONING].rules
            if rule.role == Role.REASONING_CLOSE
        ]
        for name, rules in (_IN_REASONING, openers), (_TURN, [*closers, *openers]):
            padded = (replace(rule, terminal=rule.terminal.after_space()) for rule in rules)
            modes[name] = replace(modes[name], rules=(*padded, *modes[name].rules))

    def settle(marker: str) -> Table | None:
        settled = table.settle and table.settle(marker)
        return _in_dialect(settled) if settled else None

    return replace(table, modes=modes, settle=settle if table.settle else None)


_in_dialect = once_per_object(_with_any_beginning)


@dataclass(frozen=True, kw_only=True)
class _OptionalHeadings(Messages):
    """Text needs no heading, and a heading or a call may follow it with no end before it."""

    def modes(self, calls: Calls | None, stops: Sequence[Terminal]) -> list[Mode]:
        modes = {mode.name: mode for mode in super().modes(calls, stops)}
        tokens = {t for mode in modes.values() for rule in mode.rules for t in rule.terminal.tokens}
        any_token = "|".join(map(re.escape, sorted(tokens))) or "(?!)"
        begins = "|".join(re.escape(start.lstrip()) for start in self.heading_starts) or "(?!)"
        # An answer may begin as a heading does, so a control token must follow.
        heading = lookahead(rf"{SPACE}(?:{begins})[\w.= -]{{0,256}}+(?:{any_token})")
        bare = Rule(NOTHING, to=CONTENT)
        modes[_TURN] = Mode(_TURN, CONTENT, (Rule(heading, to=self.after_calls),), bare)

        think = Rule(terminal_of(self.reasoning), to=REASONING)
        answers = [Rule(terminal_of(s), to=CONTENT) for s in (self.content, self.preamble) if s]
        in_text = [_unless_prose(rule) for rule in (*entries_of(calls), think, *answers)]
        for name in CONTENT, REASONING:
            modes[name] = replace(modes[name], rules=(*modes[name].rules, *in_text))
        return list(modes.values())


def _unless_prose(rule: Rule) -> Rule:
    """The rule, for those spellings of its marker that begin with no letter and no space."""
    terminal = rule.terminal
    starts = re.sub(r"[\w\s]", "", terminal.starts)
    pattern = rf"(?![\w\s])(?:{terminal.pattern})"
    return replace(rule, terminal=replace(terminal, pattern=pattern, starts=starts))
