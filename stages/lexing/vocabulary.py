"""What the scanner needs to know of a tokenizer."""

import re
from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from unspool.stages.lexing.modes import Table


@runtime_checkable
class Vocabulary(Protocol):
    @property
    def controls(self) -> Mapping[str, int]:
        """The id of every control token, special or merely added, by its spelling."""

    def piece(self, token_id: int) -> bytes:
        """A token's bytes, which need not be whole characters."""


def added_spaces(vocabulary: Vocabulary, token_id: int) -> int:
    """How many leading spaces a token loses as the first of a text, as SentencePiece's do.

    A vocabulary says so with a method of this name, which it need not have.
    """
    count = getattr(vocabulary, "added_spaces", None)
    return 0 if count is None else int(count(token_id))


class Controls:
    """The control tokens that one format has in one vocabulary. Shared by all their streams.

    With `by_spelling`, the vocabulary only detokenizes.
    """

    def __init__(self, vocabulary: Vocabulary, table: Table, by_spelling: bool = False) -> None:
        known = vocabulary.controls
        tokens = set() if by_spelling else {token for token in table.tokens if token in known}
        self.vocabulary = vocabulary
        self.spellings = {known[token]: token for token in tokens}
        self.unspoken = {known[token]: token for token in table.unspoken if token in known}
        self.end_tokens = frozenset(table.end_tokens)
        self.words: set[int] = set()
        """Ordinary tokens that are whole text and cannot begin a look-alike, as they are met."""
        self.pieces = {i: text for i, text in self.spellings.items() if i not in self.unspoken}
        """The text of those, and of the control tokens."""
        self.suspects: dict[int, str] = {}
        """The text of the other whole tokens, such as "</", which may begin a look-alike."""

        self._pattern = _any_of(tokens)
        self.initials = frozenset(token[0] for token in tokens)
        """The characters with which a control token, or a look-alike, begins."""
        self._prefixes = frozenset(token[:n] for token in tokens for n in range(1, len(token)))
        self._longest = max(map(len, tokens), default=0)
        texts = table.tokens | {mark.text.lstrip() for mark in table.marks}
        self.spelled_markers = "\0".join(t for t in texts if not t.startswith(tuple(tokens)))
        """The markers that begin with ordinary tokens."""

    def learn(self, token_id: int, text: str) -> None:
        """Remember an ordinary token that is whole text."""
        ordinary = token_id not in self.unspoken and token_id not in self.spellings
        if text and ordinary and self.initials.isdisjoint(text):
            self.pieces[token_id] = text
            self.words.add(token_id)
        elif text and ordinary:
            self.suspects[token_id] = text

    def text_of(self, words: Sequence[int]) -> str:
        return "".join(map(self.pieces.__getitem__, words))

    def spelling(self, ids: Sequence[int], text: str | None) -> list[str] | None:
        """The text of each token, if all are in `pieces` and they spell `text`, where given."""
        try:
            pieces = list(map(self.pieces.__getitem__, ids))
        except KeyError:
            return self._spelling_with_suspects(ids, text)
        return pieces if text is None or "".join(pieces) == text else None

    def _spelling_with_suspects(self, ids: Sequence[int], text: str | None) -> list[str] | None:
        """As `spelling`, if the suspects spell no look-alike, and none is left half written."""
        pieces = [self.pieces.get(i) or self.suspects.get(i) or "" for i in ids]
        if "" in pieces or text not in (None, joined := "".join(pieces)):
            return None
        found, tail = self.spot("", joined)
        return None if tail or len(found) != sum(map(self.spellings.__contains__, ids)) else pieces

    def spot(self, tail: str, text: str) -> tuple[list[tuple[str, int]], str]:
        """Each spelling that `text` completes, with its end in `text`; and the next `tail`.

        A tail is the end of the text so far, if that begins a spelling.
        """
        window, found, pos = tail + text, [], 0
        if window in self._prefixes:
            return [], window
        while match := self._pattern.search(window, pos):
            pos = match.end()
            found.append((match[0], pos - len(tail)))
        for start in range(max(pos, len(window) - self._longest), len(window)):
            if window[start] in self.initials and window[start:] in self._prefixes:
                return found, window[start:]
        return found, ""


def _any_of(texts: set[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")
