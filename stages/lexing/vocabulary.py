"""What the scanner needs to know of a tokenizer."""

import re
from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from unspool.stages.lexing.modes import Table


@runtime_checkable
class Vocabulary(Protocol):
    @property
    def controls(self) -> Mapping[str, int]:
        """The id of every control token, special or merely added, by its spelling."""

    def piece(self, token_id: int) -> bytes:
        """A token's bytes, which need not be whole characters."""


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
        self.plain: dict[int, str] = {}
        """The text of tokens that cannot begin a look-alike, learned as they are met."""

        self.pattern = _any_of(tokens)
        self.first_character = _any_of({token[0] for token in tokens})
        self.prefixes = frozenset(token[:n] for token in tokens for n in range(1, len(token)))
        self.longest = max(map(len, tokens), default=0)
        texts = table.tokens | {mark.text.lstrip() for mark in table.marks}
        self.spelled_markers = "\0".join(t for t in texts if not t.startswith(tuple(tokens)))
        """The markers that begin with ordinary tokens."""


def _any_of(texts: set[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")
