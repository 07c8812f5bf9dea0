"""Finds a pattern in text that may go on, and in text that is spelled with JSON's escapes."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias

import regex

from unspool.events import UsageError

Pattern: TypeAlias = str | re.Pattern[str] | regex.Pattern[str]
Replacement: TypeAlias = str | Callable[[Any], str]
Edit: TypeAlias = tuple[int, int, str]
"""The start and end of a match, and what takes its place."""

CONTEXT: Final = 1024
"""How far a lookbehind can see."""

_PATTERN_PIECE: Final = regex.compile(r"(?s)\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\$")
_ASSERTIONS: Final = frozenset({r"\b", r"\B", r"\m", r"\M", r"\Z", r"\z", "$"})
_FLAGS: Final = ("ASCII", "IGNORECASE", "MULTILINE", "DOTALL", "VERBOSE")

ESCAPE: Final = r'\\u(?i:d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|[0-9a-f]{4})|\\["\\/bfnrt]'
_ESCAPES: Final = re.compile(f"(?:{ESCAPE})+")
_CHARACTER: Final = re.compile(f"{ESCAPE}|.", re.DOTALL)


class Secret:
    """A pattern and its replacement. `found` says whether it has matched anything."""

    def __init__(self, pattern: Pattern, replacement: Replacement) -> None:
        self.pattern = _compile(pattern)
        self._undecided = _probe_for(self.pattern)
        self._replacement = replacement
        self.found = False

    def edits(self, text: str, at: int, final: bool) -> tuple[list[Edit], int]:
        """The matches from `at` on that no further text can change, and how far that holds."""
        edits: list[Edit] = []
        while at < len(text):
            if final:
                match = self.pattern.search(text, at)
                if match is None:
                    break
            elif self._undecided.match(text, at, partial=True):
                return edits, at
            else:
                match = self.pattern.match(text, at)
            if match and match.end() > match.start():
                how, self.found = self._replacement, True
                edits.append((*match.span(), how(match) if callable(how) else match.expand(how)))
                at = match.end()
            else:
                at = (match.end() if match else at) + 1
        return edits, len(text)

    def in_escaped(self, raw: str, before: str, final: bool) -> tuple[str, int, str]:
        """Redact the inside of a JSON string, and keep the spelling of what stays.

        Gives the result, the length of `raw` that it stands for, and the next call's `before`.
        """
        text, skip = before + unescape(raw), len(before)
        edits, end = self.edits(text, skip, final)
        if end == skip:
            return "", 0, before
        places: Sequence[int] = range(len(raw) + 1)
        if "\\" in raw:
            places = [*(found.start() for found in _CHARACTER.finditer(raw)), len(raw)]
        edits = [(places[a - skip], places[b - skip], quote(new)[1:-1]) for a, b, new in edits]
        length = places[end - skip]
        return apply(edits, raw, 0, length), length, text[:end][-CONTEXT:]

    def in_plain(self, text: str) -> str:
        return apply(self.edits(text, 0, final=True)[0], text, 0, len(text))

    def in_raw(self, raw: str) -> str:
        """Redact a whole text that may or may not be escaped."""
        unescaped = self.in_escaped(raw, "", final=True)[0] if "\\" in raw else raw
        return self.in_plain(unescaped)


def apply(edits: list[Edit], text: str, at: int, end: int) -> str:
    """`text[at:end]` with the edits made."""
    pieces: list[str] = []
    for start, stop, new in edits:
        if stop > at:
            pieces += text[at:start], new
            at = stop
    return "".join(pieces) + text[at:end]


def unescape(raw: str) -> str:
    if "\\" not in raw:
        return raw
    try:
        return str(json.loads(f'"{raw}"'))
    except ValueError:  # it is not all one string, so the escapes are read where they stand
        return _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), raw)


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _compile(pattern: Pattern) -> regex.Pattern[str]:
    source, flags = getattr(pattern, "pattern", pattern), getattr(pattern, "flags", 0)
    if not isinstance(source, str) or not source:
        raise UsageError("redact takes a pattern that is a string, or compiled, and not empty")
    if isinstance(pattern, re.Pattern):  # the two libraries number their flags differently
        flags = sum(getattr(regex, name) for name in _FLAGS if flags & getattr(re, name))
    try:
        return regex.compile(source, flags)
    except regex.error as error:
        raise UsageError(f"the pattern of redact is invalid: {error}") from None


def _probe_for(pattern: regex.Pattern[str]) -> regex.Pattern[str]:
    """A pattern that matches partially just where `pattern` would ask for text past the end.

    It never matches in full, since `regex` would prefer that. An assertion such as `$` takes the
    end of the text for real, so each is made to ask for one more character there.
    """

    def asking(piece: regex.Match[str]) -> str:
        if piece[0] not in _ASSERTIONS:
            return piece[0]
        last_break = r"\n?" if piece[0] == "$" else ""
        return rf"(?:(?={last_break}\Z[\s\S])|{piece[0]})"

    source = _PATTERN_PIECE.sub(asking, pattern.pattern)
    end_of_comment = "\n" if pattern.flags & regex.VERBOSE else ""
    return regex.compile(rf"(?>{source}{end_of_comment})\b\B", pattern.flags)
