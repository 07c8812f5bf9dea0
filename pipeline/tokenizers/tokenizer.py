"""What unspool asks of a tokenizer."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from os.path import commonprefix
from typing import Any, Final

UNKNOWN: Final = "\ufffd".encode()
"""The piece of an id that the vocabulary lacks: models can sample padding rows."""

Part = tuple[str, bool]
"""Text, and whether a control token's spelling in it is that token."""


def well_formed(text: str) -> str:
    """Text without lone surrogates, which `tokenizers` and llama-server refuse."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def any_control(controls: Iterable[str]) -> re.Pattern[str]:
    """A pattern whose `split` gives text and spellings by turns."""
    return re.compile(f"({_longest_of(filter(None, controls)) or '(?!)'})")


def _longest_of(texts: Iterable[str]) -> str:
    """A pattern that shares prefixes, so that a `<` is not tried against each of 1,000 tokens."""
    branches = []
    for _, group in groupby(sorted(set(texts), reverse=True), lambda text: text[:1]):
        alike = list(group)
        prefix = commonprefix(alike)  # noqa: RUF071
        rest = f"(?:{_longest_of(text[len(prefix) :] for text in alike)})" if alike[1:] else ""
        branches.append(re.escape(prefix) + rest)
    return "|".join(branches)


class Tokenizer(ABC):
    def __init__(self, controls: Mapping[str, int], config: Mapping[str, Any]) -> None:
        self.controls = controls
        """The id of every control token, special or merely added, by its spelling."""
        self.config = config
        """The contents of `tokenizer_config.json`, and the `end_tokens` that the model names."""

    def name_end_tokens(self, ids: Iterable[int]) -> None:
        """Put the text of the tokens that end a turn into `config`."""
        pieces = [piece for piece in map(self.piece, ids) if piece != UNKNOWN]
        if pieces:
            texts = [piece.decode(errors="replace") for piece in pieces]
            self.config = {**self.config, "end_tokens": texts}

    @abstractmethod
    def piece(self, token_id: int) -> bytes:
        """A token's bytes, which need not be whole characters."""

    @abstractmethod
    def encode(self, text: str, *, controls: bool = True) -> list[int]:
        """Tokenize, adding nothing. With `controls=False`, their spellings are ordinary text."""

    def encode_parts(self, parts: Sequence[Part], *, is_first: bool = True) -> list[int]:
        """Tokenize one text that is cut at control tokens. `is_first`: no ids come before it."""
        ids: list[int] = []
        for text, controls in parts:
            if is_first and not ids:
                ids += self.encode(text, controls=controls)
            else:
                ids += self._encode_later(text, controls)
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        ids = list(ids)
        text = b"".join(map(self.piece, ids)).decode(errors="replace")
        return text[self.added_spaces(ids[0]) :] if ids else ""

    def added_spaces(self, token_id: int) -> int:
        """How many of a token's leading spaces are dropped where it begins a text.

        SentencePiece puts a space before a text when it encodes, and drops it when it decodes.
        """
        piece = self.piece(token_id)
        if not piece.startswith(b" ") or (alone := self._decode_alone(token_id)) is None:
            return 0
        spaces = len(piece) - len(piece.lstrip(b" "))
        return max(spaces - (len(alone) - len(alone.lstrip(" "))), 0)

    def _encode_later(self, text: str, controls: bool) -> list[int]:
        """Tokenize text that follows a control token."""
        return self.encode(text, controls=controls)

    def _decode_alone(self, token_id: int) -> str | None:
        """The text that the tokenizer's own library gives for one token, if that may differ."""
        return None
