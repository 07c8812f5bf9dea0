"""The rules that shapes with literal arguments share."""

import re

from unspool.events import Role
from unspool.events.lexical import LITERAL, STRING
from unspool.stages.calls.transcoder import ESCAPE
from unspool.stages.lexing.modes import Mode, Rule
from unspool.stages.lexing.terminals import Terminal


def characters(any_of: str) -> Terminal:
    return Terminal(any_of[0], f"[{re.escape(any_of)}]", any_of)


def punctuation(openers: str, closers: str, others: str, outermost: Rule) -> list[Rule]:
    """`outermost` is the rule for the bracket that closes the arguments."""
    return [
        Rule(characters(openers), Role.PUNCTUATION, nests=1),
        Rule(characters(closers), Role.PUNCTUATION, nests=-1, outermost=outermost),
        Rule(characters(others), Role.PUNCTUATION),
    ]


def python_strings() -> tuple[list[Rule], list[Mode]]:
    """The rules that open a string in each of Python's quotes, and the modes inside them."""
    quotes = [Terminal(text, text, text[0]) for text in ("'''", '"""', "'", '"')]
    escape = Rule(Terminal("\\", ESCAPE, "\\"), Role.ESCAPE)
    return [Rule(quote, Role.QUOTE, STRING + quote.text) for quote in quotes], [
        Mode(STRING + quote.text, STRING, (escape, Rule(quote, Role.QUOTE, LITERAL)), verbatim=True)
        for quote in quotes
    ]
