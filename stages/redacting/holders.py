"""Redacts text as it streams: prose as a whole, and JSON one key, string or number at a time."""

import re
from collections.abc import Iterator
from typing import Final

from unspool.stages.holding import Holder
from unspool.stages.redacting.secret import CONTEXT, Secret, apply, quote, unescape

_TOKEN: Final = re.compile(r"(?P<number>[-0-9][-+.0-9eE]*)|true|false|.", re.DOTALL)
# An escape that is whole. Half of a surrogate pair waits for the other half.
_ESCAPE: Final = r'\\[^u]|(?!\\u[dD][89abAB]..(?:\\(?:u.{0,3})?)?\Z)\\u[^"\\]{4}'
_INSIDE_STRING: Final = re.compile(rf'(?:[^"\\]++|{_ESCAPE})*+')
_WHOLE_CHARACTERS: Final = re.compile(rf"(?:[^\\]++|{_ESCAPE})*+")
_OPENS_JSON: Final = re.compile(r'\s*(?:```json)?[\s\[]*(?:\{|\[\s*")')
_OPENING: Final = 64
"""So much of a text's start is enough to show that it is JSON."""


class ProseRedactor(Holder):
    """One serves all the runs of a kind of text, since a message joins them."""

    def __init__(self, secret: Secret) -> None:
        self._secret, self._before, self._opening = secret, "", ""
        self._open = 0
        """So much of `_before` had to leave at the end of a run, and may yet begin a match."""

    def release(self, final: bool) -> Iterator[str]:
        is_json = _OPENS_JSON.match((self._opening + self.held)[:_OPENING])
        yield self._release_escaped(final) if is_json else self._release_plain(final)

    def take(self, length: int) -> str:
        taken = super().take(length)
        self._opening = (self._opening + taken)[:_OPENING]
        return taken

    def _release_escaped(self, final: bool) -> str:
        """An answer in JSON will be decoded, so its escapes count as what they stand for."""
        raw = self.held if final else self.held[: _end_of(_WHOLE_CHARACTERS, self.held, 0)]
        piece, length, self._before = self._secret.in_escaped(raw, self._before, final)
        self.take(length)
        return piece

    def _release_plain(self, final: bool) -> str:
        text, sent = self._before + self.held, len(self._before)
        edits, decided = self._secret.edits(text, sent - self._open, final=False)
        end = len(text) if final else max(decided, sent)
        if final and (last := self._secret.edits(text, decided, final=True)[0]):
            edits, decided = edits + last, end
        self.take(end - sent)
        self._before, self._open = text[:end][-CONTEXT:], min(end - decided, CONTEXT - 1)
        return apply(edits, text, sent, end)


class JsonRedactor(Holder):
    """Keeps JSON valid: a number that matches becomes a string, and keys stay distinct."""

    def __init__(self, secret: Secret) -> None:
        self._secret = secret
        self._before: str | None = None  # the open string so far, or None outside of one
        self._containers: list[dict[str, str] | None] = []  # for an object, new keys to old
        self._expects_key = False
        self._old_key, self._new_key = list[str](), list[str]()

    def release(self, final: bool) -> Iterator[str]:
        text, at, pieces = self.held, 0, []
        while at < len(text):
            if self._before is None:
                piece, end = self._read_token(text, at, final)
            else:
                piece, end = self._read_string(text, at, self._before, final)
            pieces.append(piece)
            if end == at:
                break
            at = end
        self.take(at)
        if final:  # what is left is not JSON
            pieces.append(self._secret.in_raw(self.take(len(self.held))))
        yield "".join(pieces)

    def _read_token(self, text: str, at: int, final: bool) -> tuple[str, int]:
        found = _TOKEN.match(text, at)
        assert found is not None
        token = found[0]
        if found["number"]:
            if found.end() == len(text) and not final:
                return "", at
            redacted = self._secret.in_plain(token)
            return token if redacted == token else quote(redacted), found.end()
        if token == '"':
            self._before = ""
        elif token in "{[":
            self._containers.append({} if token == "{" else None)
        elif token in "}]":
            del self._containers[-1:]
        if token in "{[,:]}":
            in_object = bool(self._containers) and self._containers[-1] is not None
            self._expects_key = in_object and token in "{,"
        return token, found.end()

    def _read_string(self, text: str, at: int, before: str, final: bool) -> tuple[str, int]:
        end = _end_of(_INSIDE_STRING, text, at)
        closed = text.startswith('"', end)
        piece, length, self._before = self._secret.in_escaped(text[at:end], before, closed or final)
        if self._expects_key:
            self._old_key.append(text[at : at + length])
            self._new_key.append(piece)
        if not closed:
            return piece, at + length
        self._before = None
        return piece + (self._end_key() if self._expects_key else "") + '"', end + 1

    def _end_key(self) -> str:
        """What to add to the key, so that it does not take the place of another."""
        old, new = unescape("".join(self._old_key)), unescape("".join(self._new_key))
        self._old_key, self._new_key = [], []
        keys, suffix = self._containers[-1], ""
        assert keys is not None
        while keys.setdefault(new + suffix, old) != old:
            suffix += f"#{len(keys) + 1}"
        return suffix


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at
