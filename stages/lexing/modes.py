"""A format's syntax as a table: mode -> the markers that count there -> the next mode."""

import re
import string
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Final, TypeAlias

import regex

from unspool.events import Code, Role
from unspool.events.lexical import CONTENT, REASONING
from unspool.stages.lexing.terminals import Terminal

RESUME: Final = "resume"
"""As a rule's target: the mode that the way into the calls named."""

_CACHED_CHARS: Final = 64
_CACHED_VERDICTS: Final = 512


@dataclass(frozen=True, slots=True)
class Rule:
    """One row: on `terminal`, report `role` and enter the mode `to` (None: stay)."""

    terminal: Terminal
    role: str = Role.FRAMING
    to: str | None = None
    slip: str | None = None
    """What the model left out to get here, as a sentence for a diagnostic."""
    code: Code = Code.MISSING_MARKER
    """That diagnostic's code."""
    is_text: bool = False
    """What it matches is text, and no marker."""
    resume: str | None = None
    """Where `RESUME` leads from now on."""
    nests: int = 0
    """1 for an opening bracket, -1 for a closing one."""
    outermost: "Rule | None" = None
    """Takes this rule's place where it closes the call's last open bracket."""
    damaged: bool = False
    """What it matches may be the beginning of a whole marker that was cut off."""


def spaced(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    """The same rules, each taking the whitespace before its marker as framing."""
    return tuple(replace(rule, terminal=rule.terminal.after_space()) for rule in rules)


def slipping(
    rules: Iterable[Rule], slip: str, code: Code = Code.MISSING_MARKER
) -> tuple[Rule, ...]:
    """The same rules, each leaving a diagnostic."""
    return tuple(replace(rule, slip=slip, code=code) for rule in rules)


@dataclass(frozen=True)
class JsonBody:
    """Makes a mode track one JSON object, so that markers inside its strings are text."""

    after: str
    """The mode that follows the balancing brace."""
    after_invalid: str
    """The mode that follows the first character that cannot be JSON."""
    outline: bool = False
    """The object is an envelope: the punctuation around its members is reported."""
    then: Rule | None = None
    """An empty rule that applies right after the balancing brace."""


@lru_cache(maxsize=2048)
def compiled(pattern: str) -> "regex.Pattern[str]":
    """Formats share many patterns, but a few dozen formats overflow the cache of `regex`."""
    return regex.compile(pattern)


class Patterns:
    """A mode's rules as regular expressions. Each is compiled when it is first needed."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self.verdicts: dict[str, Verdict] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Patterns, (self._rules,)

    @cached_property
    def markers(self) -> "regex.Pattern[str]":
        """Its last group is named after the place of the rule that matched."""
        groups = (f"(?P<r{i}>{rule.terminal.pattern})" for i, rule in enumerate(self._rules))
        return compiled("|".join(groups) or "(?!)")

    @cached_property
    def unfinished(self) -> "regex.Pattern[str]":
        """Atomic, since what comes after the first match loses to it however the text goes on."""
        return _reaches_the_end(self._rules, group="?>")

    @cached_property
    def find_start(self) -> Callable[..., re.Match[str] | None]:
        """Finds where a marker may begin. Line breaks are common, so it also looks past those."""
        starts = {char: re.escape(char) for rule in self._rules for char in rule.terminal.starts}
        if "\n" in starts:
            for lines in ("", "\n"):  # the next line may be blank
                if plain := "".join(c for c in string.printable if self._is_text(f"\n{lines}{c}")):
                    starts["\n"] += f"(?!{lines}[{re.escape(plain)}])"
        return re.compile("|".join(starts.values()) or "(?!)").search

    def _is_text(self, start: str) -> bool:
        """Whether no marker begins at the first character, whatever follows."""
        return not (self.unfinished.match(start, partial=True) or self.markers.match(start))

    @cached_property
    def cut(self) -> "regex.Pattern[str]":
        return _reaches_the_end(rule for rule in self._rules if rule.terminal.tokens)

    @cached_property
    def cut_known(self) -> "regex.Pattern[str]":
        return _reaches_the_end(rule for rule in self._rules if not rule.damaged)


def _reaches_the_end(rules: Iterable[Rule], group: str = "?:") -> "regex.Pattern[str]":
    """A pattern that never matches whole, and matches in part iff a rule ran out of input."""
    choices = "|".join(f"(?:{rule.terminal.pattern})" for rule in rules)
    return compiled(f"({group}{choices})(*FAIL)")


Verdict: TypeAlias = tuple[bool, Rule | None, int]
"""Whether more input could change the answer; the rule that matches so far; its length."""


@dataclass(frozen=True, eq=False, slots=True)
class Mode:
    """A place in the syntax. Its text belongs to `channel`; earlier rules win."""

    name: str
    channel: str
    rules: tuple[Rule, ...] = ()
    otherwise: Rule | None = None
    """Makes the mode last for one position: this empty rule applies if no other does."""
    verbatim: bool = False
    """Markers that have no rule here are text, not slips."""
    json: JsonBody | None = None
    unclosed: str | None = None
    """A sentence for the diagnostic that a natural stop in this mode leaves."""
    starts: frozenset[str] = field(init=False, repr=False)
    """The characters with which its markers can begin."""
    patterns: Patterns = field(init=False, repr=False)

    def __post_init__(self) -> None:
        starts = frozenset("".join(rule.terminal.starts for rule in self.rules))
        object.__setattr__(self, "starts", starts)
        object.__setattr__(self, "patterns", Patterns(self.rules))

    def ends_inside_marker(self, rest: str, match: Rule | None) -> bool:
        """Whether the `rest` of the output is plainly part of a marker. One character is not."""
        if len(rest.strip()) < 2 or (match is not None and not match.damaged):
            return False
        known = match is not None and match.role != Role.MISPLACED
        cut = self.patterns.cut_known if known else self.patterns.cut
        return bool(cut.match(rest, partial=True))

    def decide(self, text: str, pos: int) -> Verdict:
        """What stands at `pos`. The same few beginnings of markers come up again and again."""
        verdicts = self.patterns.verdicts
        # Two characters settle most places, whatever text follows them.
        start = text[pos : pos + 2]
        verdict = verdicts.get(start) or self._remember(start)
        if not verdict[0] or len(text) - pos <= 2:
            return verdict
        if len(text) - pos > _CACHED_CHARS:
            return self._match(text, pos)
        return verdicts.get(rest := text[pos:]) or self._remember(rest)

    def _remember(self, text: str) -> Verdict:
        verdicts = self.patterns.verdicts
        if len(verdicts) >= _CACHED_VERDICTS:
            verdicts.clear()
        verdict = verdicts[text] = self._match(text, 0)
        return verdict

    def _match(self, text: str, pos: int) -> Verdict:
        # By default `regex` gives up the interpreter's lock, which costs more than the match.
        patterns = self.patterns
        undecided = patterns.unfinished.match(text, pos, concurrent=False, partial=True) is not None
        if (found := patterns.markers.match(text, pos, concurrent=False)) is None:
            return undecided, None, 0
        return undecided, self.rules[int(str(found.lastgroup)[1:])], found.end() - pos


@dataclass(frozen=True, eq=False)
class Table:
    """All the modes of one format."""

    modes: dict[str, Mode]
    end_tokens: tuple[str, ...] = ()
    """Tokens that end a turn, which engines often leave out of the text."""
    unspoken: tuple[str, ...] = ()
    """End tokens that look like prose, and so count only by id."""
    settle: "Callable[[str], Table | None] | None" = None
    """For a format with dialects: the table of the dialect that a marker shows, if it does."""

    @cached_property
    def marks(self) -> frozenset[Terminal]:
        return frozenset(rule.terminal for mode in self.modes.values() for rule in mode.rules)

    @cached_property
    def reasoning_openers(self) -> list[str]:
        """The control tokens that lead from the answer into reasoning, each by itself."""
        rules = self.modes[CONTENT].rules if CONTENT in self.modes else ()
        targets = ((rule.terminal, self.modes.get(rule.to or "")) for rule in rules)
        openers = (opener for opener, to in targets if to and to.channel == REASONING)
        return [opener.tokens[0] for opener in openers if len(opener.tokens) == 1]

    @cached_property
    def final_tokens(self) -> tuple[str, ...]:
        """The end tokens after which nothing may follow. Others also close a call or a message."""
        rules = (rule for mode in self.modes.values() for rule in mode.rules)
        closers = (r for r in rules if r.role in (Role.CALL_CLOSE, Role.FRAMING))
        used = {token for rule in closers for token in rule.terminal.tokens}
        return tuple(token for token in self.end_tokens if token not in used)

    @cached_property
    def tokens(self) -> frozenset[str]:
        return frozenset(token for mark in self.marks for token in mark.tokens)


def start_mode(opening: str) -> str:
    """The mode in which an output begins, by what its prompt left open."""
    return f"start.{opening}"
