"""What unspool asks of a tokenizer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Final

UNKNOWN: Final = "\ufffd".encode()
"""The piece of an id that the vocabulary lacks: models can sample padding rows."""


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

    def decode(self, ids: Iterable[int]) -> str:
        return b"".join(map(self.piece, ids)).decode(errors="replace")
