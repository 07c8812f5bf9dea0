"""Modes that tell a marker which the model quotes from one that it means.

A marker inside `backticks` is text. In a code fence, so is a marker that has no meaning there, and
a call that lacks its opening marker. A fence may never be closed, so the markers that end
reasoning, open a call or end the turn still count in it.

The backticks themselves are text, and are never held back: each one just moves on to another mode.

    text --`--> one --`--> two --`--> three --> fence --```--> text
                 '----------'--> span --` or line break--> text

A fence of four or more backticks may hold fences of three, so it has modes of its own. Tildes make
fences too, but no spans, and since prose has runs of them, only where a line ends soon after.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Final

from unspool.events import Role
from unspool.events.lexical import REASONING
from unspool.stages.lexing.modes import Mode, Rule
from unspool.stages.lexing.terminals import NOTHING, Terminal, lookahead

_TICK: Final = Terminal("`", "`", "`")
_TILDE: Final = Terminal("~", "~", "~")
_IN_A_LANGUAGE: Final = Terminal("", r"[A-Za-z0-9+#-]", "")
# A backtick may be a stray one, so the span must end as code does, soon after the marker.
_SPAN_ENDS: Final = r"(?:(?:</?)?\w{0,32}|[^`\n]{0,200}(?:[>\[\]}…A-Za-z0-9]|\.\.\.))?`(?!\w)"


def with_quotations(mode: Mode) -> list[Mode]:
    """A mode for text, and the modes that backticks lead to from it."""
    name = mode.name

    def on(terminal: Terminal, suffix: str | None) -> Rule:
        return Rule(terminal, to=None if suffix is None else name + suffix, is_text=True)

    def variant(suffix: str, rules: Iterable[Rule]) -> Mode:
        return replace(mode, name=name + suffix, rules=tuple(rules))

    def step(suffix: str, otherwise: str, *rules: Rule) -> Mode:
        return Mode(name + suffix, mode.channel, rules, on(NOTHING, otherwise))

    def counting(suffix: str, on_sign: str, otherwise: str, sign: Terminal = _TICK) -> Mode:
        return step(suffix, otherwise, on(sign, on_sign))

    def fence(suffix: str, length: int, sign: Terminal = _TICK) -> list[Mode]:
        steps = [f"{suffix}.{count}" for count in range(1, length + 1)]
        inside = variant(suffix, [*filter(_counts_in_a_fence, mode.rules), on(sign, steps[0])])
        counts = (counting(now, then, suffix, sign) for now, then in pairwise(steps))
        return [inside, *counts, counting(steps[-1], steps[-1], "", sign)]

    def tilde_fence(suffix: str, length: int) -> list[Mode]:
        rules = on(_IN_A_LANGUAGE, None), on(lookahead(r"\r|\n"), suffix)
        return [step(f"{suffix}.language", "", *rules), *fence(suffix, length, _TILDE)]

    quoted = on(_any_marker(mode.rules).followed_by(_SPAN_ENDS), None)
    line_end = on(lookahead(r"\n", starts="\n"), "")
    return [
        variant("", [*mode.rules, on(_TICK, ".one"), on(_TILDE, ".~")]),
        counting(".one", ".two", ".span"),
        counting(".two", ".three", ".span"),
        counting(".three", ".four", ".fence"),
        counting(".four", ".four", ".long"),
        variant(".span", [quoted, line_end, *mode.rules, on(_TICK, ".closing")]),
        *fence(".fence", 3),
        *fence(".long", 4),
        counting(".closing", ".closing", ""),
        counting(".~", ".~~", "", _TILDE),
        counting(".~~", ".~~~", "", _TILDE),
        counting(".~~~", ".~~~~", ".tildes.language", _TILDE),
        counting(".~~~~", ".~~~~", ".long_tildes.language", _TILDE),
        *tilde_fence(".tildes", 3),
        *tilde_fence(".long_tildes", 4),
    ]


def _any_marker(rules: Sequence[Rule]) -> Terminal:
    texts = {text for rule in rules for text in rule.terminal.telltales if not text[0].isspace()}
    longest_first = sorted(texts, key=lambda text: (-len(text), text))
    starts = {char for rule in rules for char in rule.terminal.starts if not char.isspace()}
    # Some markers begin with a bracket or two before their control token.
    pattern = rf"[^\s\w`]{{0,2}}(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})"
    return Terminal("", pattern, "".join(sorted(starts)))


def _counts_in_a_fence(rule: Rule) -> bool:
    is_unmarked_call = rule.role == Role.CALL_OPEN and not rule.terminal.tokens and rule.slip
    return not (is_unmarked_call or rule.role == Role.MISPLACED or rule.to == REASONING)
