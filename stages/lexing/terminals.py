"""How a marker is spelled."""

import re
from dataclasses import dataclass, replace

from unspool.events import UsageError
from unspool.stages.limits import HELD_WHITESPACE

SPACE = rf"\s{{0,{HELD_WHITESPACE}}}+"
"""A pattern for the whitespace that may stand between two markers."""


@dataclass(frozen=True)
class Mark:
    """A marker, as it is written and as it is recognised.

    Patterns are for the `regex` module and must be bounded in length, since an unfinished
    match is held back and tried again with the next delta.
    """

    text: str
    """The canonical spelling, framing included."""
    pattern: str
    starts: str
    """Every character that a match can begin with."""
    tokens: tuple[str, ...] = ()
    """The parts of it that a vocabulary may have as control tokens."""
    loose: str | None = None
    """A damaged spelling that is accepted with a diagnostic."""

    @property
    def any_spelling(self) -> str:
        return f"(?:{self.pattern}|{self.loose})" if self.loose else f"(?:{self.pattern})"

    def followed_by(self, ahead: str) -> "Mark":
        """This marker, only where the pattern `ahead` comes next."""
        loose = self.loose and f"(?:{self.loose})(?={ahead})"
        return replace(self, pattern=f"(?:{self.pattern})(?={ahead})", loose=loose)

    def after_space(self) -> "Mark":
        """This marker and any whitespace before it, for a mode that is tried in one place."""
        loose = self.loose and f"{SPACE}(?:{self.loose})"
        return replace(self, pattern=f"{SPACE}(?:{self.pattern})", loose=loose)


NOTHING = Mark("", "", "")
"""Stands for a marker that the model left out."""
NEVER = Mark("", "(?!)", "")
"""Stands for a marker that the format does not have."""


def marker(text: str | Mark, *, before: str = "", after: str = "", token: bool = True) -> Mark:
    """A literal marker, with the framing that the format's template puts around it.

    Framing is dropped where it is present. With `token=False` the marker is plain text to the
    model, so it is never reported as misplaced.
    """
    if isinstance(text, Mark):
        return text
    if not isinstance(text, str) or not text:
        raise UsageError(f"a marker must be a non-empty string, not {text!r}")
    return Mark(
        text=before + text + after,
        pattern=_framing(before) + re.escape(text) + _framing(after),
        starts=before[:1] + text[0],
        tokens=(text,) if token else (),
    )


def either(usual: str | Mark, *others: str | Mark) -> Mark:
    """A marker that models also spell in other ways."""
    marks = [marker(usual), *map(marker, others)]
    return Mark(
        text=marks[0].text,
        pattern="|".join(f"(?:{mark.pattern})" for mark in marks),
        starts="".join(mark.starts for mark in marks),
        tokens=tuple(token for mark in marks for token in mark.tokens),
    )


def lookahead(pattern: str, *, skipping: str = "", starts: str = "") -> Mark:
    """Where a format has no marker: the place before `pattern`, less the framing `skipping`."""
    return Mark("", f"{skipping}(?={pattern})", starts)


def unless_mentioned(mark: Mark) -> Mark:
    """An opening marker, except where a sentence plainly goes on after it."""
    return mark.followed_by(r"(?![`,.)]| [a-z]{1,32}+[ ,.])")


def last_word(text: str) -> Mark:
    """A stop token that prose can also hold, and which so counts only at the end of the output."""
    return marker(text, token=False).followed_by(next_is())


def _framing(text: str) -> str:
    if len(set(text)) == 1:
        return f"{re.escape(text[0])}{{0,{len(text)}}}"
    return f"(?:{re.escape(text)})?" if text else ""


def next_is(*marks: Mark) -> str:
    """A pattern for whitespace and then one of `marks`, or the end of the output."""
    choices = "|".join([*(mark.any_spelling for mark in marks), r"\Z"])
    return f"{SPACE}(?:{choices})"
