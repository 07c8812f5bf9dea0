"""What the lexer matches: a marker, compiled from its declaration into a pattern."""

from dataclasses import dataclass, replace

from unspool.stages.limits import HELD_WHITESPACE

SPACE = rf"\s{{0,{HELD_WHITESPACE}}}+"
"""A pattern for the whitespace that may stand between two markers."""


@dataclass(frozen=True)
class Terminal:
    """Patterns are for the `regex` module.

    They must be bounded in length, since an unfinished match is held back and tried again with
    the next delta.
    """

    text: str
    """The canonical spelling, framing included."""
    pattern: str
    starts: str
    """Every character that a match can begin with."""
    tokens: tuple[str, ...] = ()
    """The parts of it that a vocabulary may have as control tokens."""
    damaged: str | None = None
    """A pattern for spellings that are accepted with a diagnostic."""
    telltales: tuple[str, ...] = ()
    """Text that holds none of these holds no match. Grammars keep them out of free text."""

    @property
    def any_spelling(self) -> str:
        return f"(?:{self.pattern}|{self.damaged})" if self.damaged else f"(?:{self.pattern})"

    def followed_by(self, ahead: str) -> "Terminal":
        """This marker, only where the pattern `ahead` comes next."""
        return self.between("", f"(?={ahead})")

    def after_space(self) -> "Terminal":
        """This marker and any whitespace before it, for a mode that is tried in one place."""
        return self.between(SPACE, "")

    def between(self, head: str, tail: str) -> "Terminal":
        """This marker, with the patterns `head` and `tail` as parts of it."""
        damaged = self.damaged and f"{head}(?:{self.damaged}){tail}"
        return replace(self, pattern=f"{head}(?:{self.pattern}){tail}", damaged=damaged)


NOTHING = Terminal("", "", "")
"""Stands for a marker that the model left out."""
NEVER = Terminal("", "(?!)", "")
"""Stands for a marker that the format does not have."""


def lookahead(pattern: str, *, skipping: str = "", starts: str = "") -> Terminal:
    """Where a format has no marker: the place before `pattern`, less the framing `skipping`."""
    return Terminal("", f"{skipping}(?={pattern})", starts)


def next_is(*terminals: Terminal) -> str:
    """A pattern for whitespace and then one of `terminals`, or the end of the output."""
    choices = "|".join([*(terminal.any_spelling for terminal in terminals), r"\Z"])
    return f"{SPACE}(?:{choices})"
