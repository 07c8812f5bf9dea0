"""Reads calls that are a name and then arguments in brackets, written as literals."""

import re
from typing import Final

from unspool.events import Code, Diagnostic, Marker, Role
from unspool.events.lexical import GAP, HEADER
from unspool.stages.calls.json_text import check_names
from unspool.stages.calls.reader import Found, Reader, ReadHeader, header_from, malformed
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.calls.transcoder import Transcoder, is_scalar
from unspool.stages.limits import Limits

_ENDS_OF_VALUES: Final = frozenset('"}])')
_value_then_key = re.compile(r"([^\s;]+)[\s;]+([^\s;]+)").fullmatch
_has_leading_zero = re.compile(r"0[0-9]").match
_LONGEST_BARE_TEXT: Final = 2048


class LiteralReader(Reader):
    """Hands the pieces to a `Transcoder`, which is strict, and mends their slips on the way.

    `assign` is what belongs between an argument's key and its value.
    """

    def __init__(
        self,
        tools: Toolbox,
        limits: Limits,
        opening: Marker,
        *,
        read_header: ReadHeader,
        assign: str,
    ) -> None:
        self._tools, self._read_header, self._assign = tools, read_header, assign
        self._transcoder = Transcoder(limits.nesting)
        self._tool = ""
        self._buffer: list[str] = []  # text outside strings
        self._parts: list[str] = []
        self._previous = ""  # the latest punctuation, or a quote
        self._key = ""  # the latest key that was written without quotes
        self._after_bare_text = False

    @property
    def whole(self) -> bool:
        return self._transcoder.whole and not "".join(self._buffer).strip()

    def text(self, text: str, channel: str) -> str:
        if not self._transcoder.in_string:
            self._buffer.append(text)
            return ""
        self._parts.append(fragment := self._transcoder.text(text))
        return fragment

    def marker(self, marker: Marker) -> Found:
        word, self._buffer = "".join(self._buffer), []
        if marker.channel == HEADER:
            header = header_from(word, self._read_header, self._tools)
            self._tool, word = header.name, ""
            yield header
        elif marker.channel == GAP and word.strip():
            raise malformed("Text stood after the call's arguments.")
        if marker.role == Role.PUNCTUATION and self._continues_bare_text(word, marker.text):
            self._buffer = [word, marker.text]
            return
        if marker.role == Role.ESCAPE:
            pieces = [self._transcoder.escape(marker.text)]
        elif marker.role in (Role.QUOTE, Role.PUNCTUATION, Role.CALL_PAUSE):
            char = '"' if marker.role == Role.QUOTE else marker.text
            mended = list(self._mended(word.strip(), char))
            yield from (found for found in mended if not isinstance(found, str))
            pieces = [found for found in mended if isinstance(found, str)]
        else:
            return
        self._parts.append(fragment := "".join(pieces))
        yield fragment[:-1] if self._transcoder.whole else fragment

    def close(self) -> Found:
        if not self._transcoder.whole:
            raise malformed("The call's brackets were never closed.")
        yield from check_names("".join(self._parts))
        yield "}"

    def _mended(self, word: str, char: str) -> Found:
        """The JSON for a word and the punctuation or the quote after it."""
        transcoder, previous, self._previous = self._transcoder, self._previous, char
        if transcoder.in_string:
            yield transcoder.quote()
            return
        is_assigned, assigns = previous in (":", "="), char in (":", "=")
        begins_a_key = (assigns and bool(word)) or (char == '"' and word in ("", ";"))
        if previous in _ENDS_OF_VALUES and begins_a_key and transcoder.in_object:
            word = word.removeprefix(";").strip()
            yield from self._missing_comma()
        elif is_assigned and assigns and (found := _value_then_key(word)):
            transcoder.text(found[1])
            word = found[2]
            yield from self._missing_comma()
        elif is_assigned and word and char in ",})" and self._is_bare_text(word):
            yield _slip("A string had no quotes.", word)
            yield transcoder.quote() + transcoder.text(word) + transcoder.quote()
            word, self._after_bare_text = "", True
        if assigns:
            self._key = word if transcoder.depth == 1 else ""
            # What looks like the next key may be the rest of a string that had no quotes.
            if self._after_bare_text and word not in self._tools.keys(self._tool):
                raise malformed("Where a value ends cannot be told.")
            self._after_bare_text = False
            if char != (self._assign if transcoder.depth == 1 else ":"):
                yield _slip("A key was followed by the wrong sign.", char)
        transcoder.text(word)
        yield transcoder.quote() if char == '"' else transcoder.punctuation(char)

    def _missing_comma(self) -> Found:
        yield _slip("Two arguments had no comma between them.", "")
        yield self._transcoder.punctuation(",")

    def _continues_bare_text(self, word: str, char: str) -> bool:
        """Whether a sign is part of a string with no quotes, as in a URL or a time of day."""
        if self._previous not in (":", "=") or not (char == ":" or (char == "=" and ":" in word)):
            return False
        if len(word) > _LONGEST_BARE_TEXT or len(word.split()) != 1 or ";" in word:
            return False
        may_be_a_key = word.strip().endswith(tuple(self._tools.keys(self._tool)))
        return not may_be_a_key and self._is_bare_text(word + char)

    def _is_bare_text(self, word: str) -> bool:
        """Only the tool can show that a word is a string, and not a variable or a typing error."""
        is_value = is_scalar(word) and not _has_leading_zero(word)
        if is_value or self._key not in self._tools.keys(self._tool):
            return False
        return "string" in self._tools.kinds(self._tool, self._key).types


def _slip(message: str, raw: str) -> Diagnostic:
    return Diagnostic(Code.IRREGULAR_SYNTAX, message, raw)
