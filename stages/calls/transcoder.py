"""Writes literals that are almost JSON, such as Python's, as JSON, piece by piece."""

import json
import re
import unicodedata
from typing import Final

from unspool.events import Code, Role
from unspool.stages.calls.json_text import quote
from unspool.stages.calls.reader import BadCall, malformed, over_limit
from unspool.stages.lexing.json_tracker import JsonTracker

ESCAPE: Final = (
    r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|N\{[\w -]{1,96}\}|[0-7]{1,3}|[\s\S])"
)
"""One escape sequence of a Python string."""

_SIMPLE_ESCAPES: Final = dict(zip("abfnrtv\\'\"", "\a\b\f\n\r\t\v\\'\"", strict=True)) | {"\n": ""}
_WORDS: Final = {"True": "true", "False": "false", "None": "null"}
_OPENERS: Final = {"}": "{", "]": "[", ")": "("}
_number = re.compile(
    r"(?:\+|(-))?(?=\.?[0-9])([0-9_]*)(?:\.([0-9_]*))?([eE][+-]?[0-9]+)?"
).fullmatch
_next_piece = re.compile(r"""('''|\"\"\"|['"])|([][{}(),:])|[^][{}(),:'"]+""").match
_in_string = {
    mark: re.compile(rf"({ESCAPE})|({mark})|[^\\'\"]+|['\"]").match
    for mark in ("'", '"', "'''", '"""')
}


def _bad_literal() -> BadCall:
    return malformed("The call's arguments are not valid literals.")


class Transcoder:
    """Takes the pieces of one literal object. All that it returns is a prefix of valid JSON."""

    def __init__(self, nesting: int) -> None:
        self._nesting = nesting
        self._tracker = JsonTracker(nesting)
        self._word: list[str] = []
        self._open: list[str] = []  # each open bracket, and a comma if it has seen one
        self._comma = ""  # held back, since it may be a trailing one
        self._previous = ""
        self.in_string = False
        self.whole = False

    @property
    def depth(self) -> int:
        return len(self._open)

    @property
    def in_object(self) -> bool:
        return len(self._open) == 1 or (bool(self._open) and self._open[-1][0] == "{")

    def text(self, text: str) -> str:
        if self.in_string:
            return quote(text)[1:-1]
        self._word.append(text)
        return ""

    def escape(self, sequence: str) -> str:
        kind, rest = sequence[1], sequence[2:]
        try:
            if kind in "xuU":
                text = chr(int(rest, 16))
            elif kind == "N":
                text = unicodedata.lookup(rest[1:-1])
            elif kind in "01234567":
                text = chr(int(sequence[1:], 8))
            else:
                text = _SIMPLE_ESCAPES.get(kind, sequence)
        except (ValueError, KeyError, OverflowError):
            raise _bad_literal() from None
        return json.dumps(text)[1:-1]

    def quote(self) -> str:
        if self._take_word():
            raise _bad_literal()
        self.in_string = not self.in_string
        self._previous = '"'
        return self._checked(self._take_comma() + '"')

    def punctuation(self, char: str) -> str:
        word = self._take_word()
        previous, self._previous = "word" if word else self._previous, char
        piece = ""
        if word:
            piece = self._take_comma() + (quote(word) if char in ":=" else _scalar(word))
        if char in ":=":
            piece += ": "
        elif char == ",":
            if previous in ",:={[(" or not self._open:
                raise _bad_literal()
            self._comma = ", "
            self._open[-1] = self._open[-1][0] + ","
        elif char in "{[(":
            # The outermost bracket holds the arguments, whatever its shape.
            piece += self._take_comma() + ("{" if char == "{" or not self._open else "[")
            self._open.append(char)
        else:
            opener = self._open.pop() if self._open else ""
            grouping = opener == "(" and previous != "(" and self._open
            if opener[:1] != _OPENERS[char] or grouping:
                raise _bad_literal()
            self._comma = ""
            piece += "}" if char == "}" or not self._open else "]"
        return self._checked(piece)

    def _take_word(self) -> str:
        word = "".join(self._word).strip()
        self._word.clear()
        return word

    def _take_comma(self) -> str:
        comma, self._comma = self._comma, ""
        return comma

    def _checked(self, piece: str) -> str:
        if self.whole:
            raise _bad_literal()
        _, role = self._tracker.advance(piece, 0)
        if role == Role.TOO_DEEP:
            raise over_limit("nesting", self._nesting)
        if role == Role.JSON_INVALID:
            raise _bad_literal()
        self.whole = role == Role.JSON_END
        return piece


def is_scalar(word: str) -> bool:
    return word in _WORDS or word in _WORDS.values() or _number(word) is not None


def _scalar(word: str) -> str:
    if word in _WORDS or word in _WORDS.values():
        return _WORDS.get(word, word)
    number = _number(word)
    if number is None:
        raise _bad_literal()
    sign, whole, fraction, exponent = (part and part.replace("_", "") for part in number.groups())
    point = "" if fraction is None else f".{fraction or 0}"
    return f"{sign or ''}{whole.lstrip('0') or 0}{point}{exponent or ''}"


def python_to_json(text: str, nesting: int) -> str | None:
    """A whole Python literal as JSON, or None if it is no literal."""
    transcoder = Transcoder(nesting)
    parts, pos, mark = [], 0, ""
    try:
        # The transcoder reads objects, so the value is given one to stand in.
        transcoder.punctuation("{")
        transcoder.text("value")
        transcoder.punctuation(":")
        while pos < len(text):
            piece = (_in_string[mark] if mark else _next_piece)(text, pos)
            if piece is None:
                return None
            pos = piece.end()
            if piece.lastindex is None:
                parts.append(transcoder.text(piece[0]))
            elif piece.lastindex == (2 if mark else 1):
                parts.append(transcoder.quote())
                mark = "" if mark else piece[0]
            elif mark:
                parts.append(transcoder.escape(piece[0]))
            elif transcoder.depth == 1 and piece[0] not in "{[(":
                return None
            else:
                parts.append(transcoder.punctuation(piece[0]))
        if mark:
            return None
        parts.append(transcoder.punctuation("}"))
    except BadCall as fault:
        if fault.code is Code.LIMIT_EXCEEDED:
            raise
        return None
    return "".join(parts)[:-1] if transcoder.whole else None
