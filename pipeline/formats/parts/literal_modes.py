"""The rules that shapes with literal arguments share."""

import re
from collections.abc import Sequence
from typing import Final

from unspool.events import Code, Role
from unspool.events.lexical import LITERAL, STRING
from unspool.stages.calls.transcoder import ESCAPE
from unspool.stages.lexing.modes import Mode, Rule, slipping
from unspool.stages.lexing.terminals import Terminal

PYTHON_QUOTES: Final = ("'''", '"""', "'", '"')
CURLY_QUOTE: Final = "\u201c"
_CLOSERS: Final = {CURLY_QUOTE: "\u201d"}


def characters(any_of: str) -> Terminal:
    return Terminal(any_of[0], f"[{re.escape(any_of)}]", any_of)


def punctuation(openers: str, closers: str, others: str, outermost: Rule) -> list[Rule]:
    """`outermost` is the rule for the bracket that closes the arguments."""
    return [
        Rule(characters(openers), Role.PUNCTUATION, nests=1),
        Rule(characters(closers), Role.PUNCTUATION, nests=-1, outermost=outermost),
        Rule(characters(others), Role.PUNCTUATION),
    ]


def strings(quotes: Sequence[str], exits: Sequence[Rule] = ()) -> tuple[list[Rule], list[Mode]]:
    """The rules that open a string with escapes, and the modes inside. `exits` count there too."""
    escape = Rule(Terminal("\\", ESCAPE, "\\"), Role.ESCAPE)
    openers, modes = [], []
    for quote in quotes:
        closer = _CLOSERS.get(quote, quote)
        rules = escape, Rule(Terminal(closer, closer, closer[0]), Role.QUOTE, LITERAL), *exits
        openers.append(Rule(Terminal(quote, quote, quote[0]), Role.QUOTE, STRING + quote))
        modes.append(Mode(STRING + quote, STRING, rules, verbatim=True))
    return openers, modes


def other_quotes(rules: Sequence[Rule]) -> tuple[Rule, ...]:
    return slipping(rules, "A string had other quotes than are usual.", Code.IRREGULAR_SYNTAX)
