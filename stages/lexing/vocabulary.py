"""What the scanner needs to know of a tokenizer."""

import re
from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from unspool.stages.lexing.modes import Mode, Rule, Table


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
        self.pieces = {i: text for i, text in self.spellings.items() if i not in self.unspoken}
        """The text of the control tokens, and of others that are whole text, as they are met."""
        self.words: set[int] = set()
        """Those ordinary tokens that cannot begin a look-alike, as "</" can."""
        self.suspects: set[int] = set()
        """Those that can, and the control tokens whose last character can."""

        self._pattern = _any_of(tokens)
        self.initials = frozenset(token[0] for token in tokens)
        """The characters with which a control token, or a look-alike, begins."""
        self._prefixes = frozenset(token[:n] for token in tokens for n in range(1, len(token)))
        self.suspects.update(i for i, text in self.spellings.items() if text[-1] in self._prefixes)
        self._longest = max(map(len, tokens), default=0)
        self._tokens = frozenset(tokens)

    def text_of(self, ids: Sequence[int]) -> str | None:
        """What `ids` spell, if each is in `pieces` or can be put there."""
        try:
            return "".join(map(self.pieces.__getitem__, ids))
        except KeyError:
            return self.text_of(ids) if all(map(self.learn, ids)) else None

    def learn(self, token_id: int) -> bool:
        """Put a token in `pieces`, if it is whole text."""
        if token_id not in self.pieces and token_id not in self.unspoken:
            text = self.vocabulary.piece(token_id).decode(errors="replace")
            if text and "\ufffd" not in text:
                self.pieces[token_id] = text
                (self.words if self.initials.isdisjoint(text) else self.suspects).add(token_id)
        return token_id in self.pieces

    def spot(self, tail: str, text: str) -> tuple[list[tuple[str, int]], str]:
        """Each spelling that `text` completes, with its end in `text`; and the next `tail`.

        A tail is the end of the text so far, if that begins a spelling. A spelling's last
        character may be the first of the next, as in "]~!b[e~[", which has "]~!b[" and "[e~[".
        """
        window, found, pos = tail + text, [], 0
        if window in self._prefixes:
            return [], window
        while match := self._pattern.search(window, pos):
            found.append((match[0], match.end() - len(tail)))
            pos = max(match.end() - 1, match.start() + 1)
        for start in range(max(pos, len(window) - self._longest), len(window)):
            if window[start] in self.initials and window[start:] in self._prefixes:
                return found, window[start:]
        return found, ""

    def needs_token(self, mode: Mode, text: str) -> bool:
        """Whether every marker of `mode` that can begin in `text` begins with a control token."""
        chars = set(text)
        rules = (rule for rule in mode.rules if not chars.isdisjoint(rule.terminal.starts))
        return mode.otherwise is None and all(map(self._begins_with_token, rules))

    def _begins_with_token(self, rule: Rule) -> bool:
        terminal = rule.terminal
        # A damaged marker may lack its last character, and then ordinary tokens spell it.
        shortest = terminal.text.strip()[: -1 if terminal.damaged else None]
        return (
            not rule.is_text
            and self._tokens.issuperset(terminal.tokens)
            and shortest.startswith(terminal.tokens)
        )


def _any_of(texts: set[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")
