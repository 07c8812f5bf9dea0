"""Rules for strings and keys, however they are quoted and escaped.

What shapes this file is the time that xgrammar takes to compile. For each place in a grammar at
which most characters may come next, it tries the whole vocabulary: some 30 ms for 160,000 tokens.
So constraints become an automaton only while it has few such places, and are loosened step by step
until it has. Longer lengths use a repetition that xgrammar counts as it matches, which is cheap but
can count only plain characters. Its `max_chars` is not used: one of them makes xgrammar give up its
short cuts for the whole grammar, which then takes some forty times as long to compile.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from sys import getsizeof
from typing import Final, NamedTuple
from zlib import crc32

from unspool.grammars import tags
from unspool.grammars.automata import (
    END,
    EVERY,
    FREE,
    Automaton,
    Chars,
    Pattern,
    Target,
    Unenforceable,
    chars,
    complement,
    constrained,
    guarded,
    holds,
    merged,
    spans,
    without,
)
from unspool.grammars.ebnf import (
    MAX_COMPILING,
    MAX_SIZE,
    MAX_STRINGS,
    Budget,
    Rules,
    closed_by_next,
    literal,
)
from unspool.grammars.quoting import Quoting, character_class
from unspool.requests.chat_request import Json
from unspool.salted_cache import SaltedCache
from unspool.stages.calls.shapes import Shape

EXACT_LENGTH: Final = 64
"""Lengths up to this are counted by an automaton, and so hold for any characters."""
_LONGEST: Final = 1_000_000
_MAX_NODES: Final = 1_500
_MAX_STEPS: Final = 30_000
"""The work of making one automaton."""
_MAX_COST: Final = 2_200
"""About the milliseconds that one string may take to compile."""
_LETTERS: Final = str.maketrans("0123456789", "ABCDEFGHIJ")
_NEVER_ESCAPED: Final = spans("  -.0:AZ__az")

_DATE: Final = (
    r"(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    r"|(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)"
)
_TIME: Final = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_FORMATS: Final = {
    "date": f"^{_DATE}$",
    "time": f"^{_TIME}$",
    "date-time": f"^{_DATE}T{_TIME}$",
    "uuid": r"^[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}$",
}


class Text(NamedTuple):
    """What is demanded of a string."""

    patterns: tuple[str, ...] = ()
    least: int = 0
    most: int | None = None
    unlike: str = ""
    """A pattern that it must not have."""
    bare: str = ""
    """The pattern of a key without quotes. Unlike a schema's, these two are never given up."""

    @classmethod
    def of(cls, shape: Shape) -> "Text":
        formats = (_FORMATS[name] for name in shape.stated("format", str) if name in _FORMATS)
        least, most = shape.size("Length")
        if least > (_LONGEST if most is None else min(most, _LONGEST)):
            least, most = 0, None
        most = None if most is None or most > _LONGEST else most
        return cls((*shape.stated("pattern", str), *formats), least, most)

    def as_key(self, declared: Iterable[str], bare: str = "") -> "Text":
        """A key that is none of `declared`, even if a reader strips the space after a bare one."""
        words, padding = "|".join(map(re.escape, declared)), r"\s*" if bare else ""
        return self._replace(unlike=words and f"^({words}){padding}$", bare=bare)


class _Paragraph(NamedTuple):
    """All the rules for one string, with what they cost. The last is `name`."""

    name: str
    rules: str
    size: float
    compiling: float


_paragraphs: Final = SaltedCache[_Paragraph](16_000_000)


class Strings:
    """The strings of one `grammar` node. The same few come up in most tools, so they are kept."""

    def __init__(self, rules: Rules, budget: Budget) -> None:
        self._rules, self._budget = rules, budget
        self._made: dict[tuple[Text, Quoting], str] = {}

    def rule(self, text: Text, quoting: Quoting) -> str:
        """The rule for a whole string, from its opening to its closing."""
        budget, string = self._budget, (text, quoting)
        if (name := self._made.get(string)) is not None:
            return name
        is_paid = string in budget.counted
        is_affordable = budget.strings > 0 and (is_paid or budget.compiling > 0)
        bare = Text(unlike=text.unlike, bare=text.bare)
        if budget.strings < -MAX_STRINGS and text != bare:
            return self.rule(bare, quoting)
        paragraph = self._paragraph(text, quoting, is_affordable)
        if text != bare or paragraph.compiling:
            budget.strings -= int(paragraph.size)
        else:
            budget.spend(paragraph.size)
        if is_affordable and not is_paid:
            budget.counted.add(string)
            budget.compiling -= paragraph.compiling
        return self._made.setdefault(string, paragraph.name)

    def _paragraph(self, text: Text, quoting: Quoting, is_affordable: bool) -> _Paragraph:
        """Adds it to the rules. Its names come from the string, and so are the same in any tool."""
        key = f"{text!a} {quoting.description} {is_affordable}"
        prefix = str(crc32(key.encode()) % 1000).translate(_LETTERS)
        while prefix in self._rules.paragraphs:
            prefix += "X"
        paragraph = _paragraphs.once(
            (key, prefix),
            lambda: _Writer(prefix, self._budget.field, is_affordable).paragraph(text, quoting),
            lambda made: getsizeof(made.rules) + len(key) + 500,
        )
        self._rules.paragraphs[prefix] = paragraph.rules
        return paragraph

    def unclosed(self, text: Text, quoting: Quoting) -> Json:
        """A string that is ended by whatever constant follows it."""
        self._rules.name(text)  # there will be rules, although they are made later
        return closed_by_next(lambda closing: self.rule(text, replace(quoting, closing=closing)))


class _Writer:
    """Writes one string. Unless `is_affordable`, it makes no automaton that it can do without."""

    def __init__(self, prefix: str, field: str, is_affordable: bool) -> None:
        self._budget, self._is_affordable = Budget(field), is_affordable
        self._rules = Rules(self._budget, prefix)
        self._made: dict[Hashable, str] = {}

    def paragraph(self, text: Text, quoting: Quoting) -> _Paragraph:
        body, budget = self._body(text, quoting), self._budget
        opened = f"{literal(quoting.opening)} {body}" if quoting.opening else body
        name = self._rules.define(self._rules.name(text), opened)
        spent = MAX_SIZE - budget.size, MAX_COMPILING - budget.compiling
        return _Paragraph(name, self._rules.text, *spent)

    def _body(self, text: Text, quoting: Quoting) -> str:
        if text == Text():
            return self._free(quoting)
        is_short = (text.most or 0) <= EXACT_LENGTH >= text.least
        can_count = text.most and not (self._is_affordable or text.bare)
        if text.patterns or text.unlike or (is_short and not can_count):
            return self._constrained(text, quoting, self._free(quoting))
        least = text.least if text.least <= EXACT_LENGTH and self._is_affordable else 0
        rest = self._counted(text.least - least, text.most and text.most - least, quoting)
        return self._constrained(Text(least=least), quoting, rest) if least else rest

    def _constrained(self, text: Text, quoting: Quoting, rest: str) -> str:
        """`rest` is the rule for what follows, once the constraints are met."""
        budget = self._budget
        for looser, max_count, exact in _loosenings(text) if self._is_affordable else ():
            with suppress(Unenforceable):
                automaton = _automaton(looser, quoting, max_count, exact, self._limited())
                if (cost := _cost(automaton)) <= _MAX_COST:
                    budget.compiling -= cost
                    return self._states(automaton, quoting, rest)
        # What makes a key a key is kept at any cost.
        with suppress(Unenforceable):
            if text.unlike or text.bare:
                kept = Text(unlike=text.unlike, bare=text.bare)
                automaton = _automaton(kept, quoting, None, False, budget.spend)
                return self._states(automaton, quoting, rest)
        return rest

    def _limited(self) -> Callable[[int], None]:
        left = _MAX_STEPS

        def spend(steps: int) -> None:
            nonlocal left
            self._budget.compiling -= steps / 100
            if (left := left - steps) < 0:
                raise Unenforceable

        return spend

    def _free(self, quoting: Quoting, after: str = FREE) -> str:
        """Any text, and the closing. `after` is the first character of a marker, just written."""
        if (after, quoting) in self._made:
            return self._made[after, quoting]
        if after:
            inside = guarded({}, quoting.markers, quoting.allowed, self._budget.spend, after=after)
            name = self._states(inside, quoting, self._free(quoting))
        else:
            name = self._rules.name(quoting)
            choices = [literal(quoting.closing), *self._escaped(EVERY, quoting, name)]
            # xgrammar's own exclusion is the quickest, but loses a NUL when it prints a grammar.
            if quoting.markers and "\0" not in quoting.unwritten:
                text = self._rules.share(tags.text([*quoting.markers, *quoting.unwritten]))
                self._rules.define(name, f"{text['name']} ({' | '.join(choices)})")
            else:
                self._made[after, quoting] = name  # the rules for markers lead back here
                firsts = sorted({marker[0] for marker in quoting.markers})
                plain = without(quoting.plain(EVERY), chars(firsts))
                choices.append(f"{character_class(plain)} {name}")
                choices += [f"{literal(first)} {self._free(quoting, first)}" for first in firsts]
                self._rules.define(name, " | ".join(choices))
        return self._made.setdefault((after, quoting), name)

    def _counted(self, least: int, most: int | None, quoting: Quoting) -> str:
        """Text whose length holds up to the first escape, or character that may begin a marker."""
        free, firsts = self._free(quoting), {marker[0] for marker in quoting.markers}
        breaks = sorted({*firsts, *quoting.closing[:1]} - {*quoting.unwritten})
        if not quoting.closing or not "".join([*breaks, quoting.closing[0]]).isascii():
            return free  # xgrammar counts quickly only up to an ASCII character
        plain = character_class(without(quoting.plain(EVERY), chars(breaks)))
        onward = [f"{literal(c)} {self._free(quoting, c if c in firsts else FREE)}" for c in breaks]
        onward += self._escaped(EVERY, quoting, free)
        choices = [f"{plain}{{{least},{most or ''}}} {literal(quoting.closing)}"]
        choices += [f"{plain}{{0,{most - 1 if most else ''}}} {rest}" for rest in onward]
        return self._rules.rule(" | ".join(choices))

    def _states(self, automaton: Automaton, quoting: Quoting, rest: str) -> str:
        """A rule for each state. Wide edges to one target share a rule for their common part."""
        rules = self._rules
        names: dict[Target, str] = {number: rules.name(object()) for number in automaton}
        uncommon: dict[Target, Chars] = {}
        for to, on in (edge for state in automaton.values() for edge in state.edges.items()):
            if isinstance(to, str):
                names[to] = self._free(quoting, to) if to else rest
            if _is_wide(on):
                uncommon[to] = merged(uncommon.get(to, ()) + complement(on))

        @cache
        def classes(on: Chars, rare: Chars | None) -> list[str]:
            pieces = [on]
            if rare is not None:
                pieces = [complement(rare), *_singly(without(on, complement(rare)))]
            return [character_class(plain) for plain in map(quoting.plain, pieces) if plain]

        escapable = cache(lambda on: without(on, _NEVER_ESCAPED))

        def edge(on: Chars, to: Target) -> list[str]:
            is_wide = _is_wide(on)
            plain = [f"{one} {names[to]}" for one in classes(on, uncommon[to] if is_wide else None)]
            choices = list(map(rules.rule, plain)) if is_wide else plain
            choices += self._escaped(escapable(on), quoting, names[to])
            return [rules.rule(" | ".join(choices))] if is_wide else choices

        written = cache(edge)
        for number, state in automaton.items():
            choices = [choice for to, on in state.edges.items() for choice in written(on, to)]
            rules.define(
                names[number], " | ".join(choices + [literal(quoting.closing)] * state.accepts)
            )
        return names[0]

    def _escaped(self, ranges: Chars, quoting: Quoting, then: str) -> list[str]:
        if not (pattern := quoting.escape_pattern(ranges)):
            return []
        return [f'"\\\\" {self._rules.share(tags.regex(pattern))["name"]} {then}']


def _loosenings(text: Text) -> Iterator[tuple[Text, int | None, bool]]:
    """What to enforce, how far to count repetitions, and whether to hold on inside a marker."""
    short = text._replace(least=min(text.least, 1), most=None)
    steps: list[tuple[Text, int | None]] = [(text, None), (short, None), (short, 8)]
    steps += [(short._replace(patterns=(one,)), 8) for one in reversed(text.patterns[-3:])]
    if (text.most or 0) <= EXACT_LENGTH:
        steps.append((text._replace(patterns=()), None))
    for looser, max_count in dict.fromkeys(steps):
        yield looser, max_count, True
        yield looser, max_count, False


def _automaton(
    text: Text, quoting: Quoting, max_count: int | None, exact: bool, spend: Callable[[int], None]
) -> Automaton:
    patterns = [Pattern(pattern, _MAX_NODES, max_count) for pattern in text.patterns]
    patterns += [Pattern(text.bare, _MAX_NODES)] if text.bare else []
    unlike = [Pattern(text.unlike, 4 * len(text.unlike))] if text.unlike else []
    spend(sum(len(pattern.nodes) for pattern in patterns))
    automaton = constrained(patterns, unlike, text.least, text.most, quoting.allowed, spend)
    if not quoting.markers:
        return automaton
    return guarded(automaton, quoting.markers, quoting.allowed, spend, exact)


def _is_wide(ranges: Chars) -> bool:
    """Whether most tokens begin with one of these characters."""
    return ranges[-1][1] == END


def _singly(ranges: Chars) -> list[Chars]:
    if sum(stop - start for start, stop in ranges) > 96:
        return [ranges]
    return [((code, code + 1),) for span in ranges for code in range(*span)]


def _cost(automaton: Automaton) -> int:
    edges = [edge for state in automaton.values() for edge in state.edges.items()]
    wide = {to for to, on in edges if _is_wide(on)}
    wordy = [
        on for _, on in edges if not _is_wide(on) and holds(on, ord("e")) and holds(on, ord("t"))
    ]
    many = [on for on in wordy if holds(on, ord(" ")) or on[-1][1] > 0x4E00]
    return len(automaton) + 30 * len(wide) + 6 * len(wordy) + 18 * len(many)
