"""Tokenizers of the `tokenizers` and `transformers` libraries."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Final

from unspool.tokenizers.tokenizer import UNKNOWN, Tokenizer

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SHIFTED = [byte for byte in range(0x100) if byte not in _PRINTABLE]
_BYTE_OF: Final = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + i): byte for i, byte in enumerate(_SHIFTED)
}
"""Byte-level vocabularies write each byte as a printable character."""

_byte_token = re.compile(r"<0x([0-9A-F]{2})>").fullmatch
_like_a_marker = re.compile(r"<.+>|\[.+\]|｜.+｜", re.DOTALL).fullmatch


class _Pieces(Tokenizer):
    """Turns a vocabulary's spelling of its tokens into bytes."""

    def __init__(
        self, added: Mapping[int, Any], config: Mapping[str, Any], has: Callable[[str], bool]
    ) -> None:
        # Added tokens can also be plain words, or runs of whitespace.
        controls = {
            token.content: token_id
            for token_id, token in added.items()
            if token.special or _like_a_marker(token.content)
        }
        super().__init__(controls, config)
        self._added = {token_id: token.content.encode() for token_id, token in added.items()}
        self._byte_level = has("Ġ") and not has("<0x0A>")

    def _bytes(self, token_id: int, token: str | None) -> bytes:
        if token_id in self._added:
            return self._added[token_id]  # type: ignore[no-any-return]
        if token is None:
            return UNKNOWN
        if self._byte_level and _BYTE_OF.keys() >= set(token):
            return bytes(map(_BYTE_OF.__getitem__, token))
        if byte := _byte_token(token):
            return bytes.fromhex(byte[1])
        return token.replace("▁", " ").encode()


class FastTokenizer(_Pieces):
    """A `tokenizers.Tokenizer`."""

    def __init__(self, backend: Any, config: Mapping[str, Any]) -> None:
        added = backend.get_added_tokens_decoder()
        super().__init__(added, config, lambda token: backend.token_to_id(token) is not None)
        self._backend = backend

    def piece(self, token_id: int) -> bytes:
        known = 0 <= token_id < 2**32
        return self._bytes(token_id, self._backend.id_to_token(token_id) if known else None)

    def encode(self, text: str, *, controls: bool = True) -> list[int]:
        whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        backend = self._encoder if controls else self._ordinary_encoder
        return list(backend.encode(whole, add_special_tokens=False).ids)

    @cached_property
    def _encoder(self) -> Any:
        return self._copy(split_controls=False)

    @cached_property
    def _ordinary_encoder(self) -> Any:
        return self._copy(split_controls=True)

    def _copy(self, split_controls: bool) -> Any:
        """A private copy: the caller's object may be set to truncate, and must stay as it is."""
        data = json.loads(self._backend.to_str()) | {"truncation": None, "padding": None}
        for token in data["added_tokens"]:
            # Only special tokens can be switched off, and many markers are merely added.
            token["special"] = token["content"] in self.controls
        backend = type(self._backend).from_str(json.dumps(data))
        backend.encode_special_tokens = split_controls
        return backend

    def __getstate__(self) -> dict[str, Any]:
        # Pickling a backend loses `encode_special_tokens`.
        return {key: value for key, value in vars(self).items() if not key.endswith("encoder")}


class SlowTokenizer(_Pieces):
    """A `transformers` tokenizer that is written in Python."""

    def __init__(self, tokenizer: Any, config: Mapping[str, Any]) -> None:
        super().__init__(tokenizer.added_tokens_decoder, config, tokenizer.get_vocab().__contains__)
        self._tokenizer = tokenizer

    def piece(self, token_id: int) -> bytes:
        try:
            return self._bytes(token_id, self._tokenizer.convert_ids_to_tokens(token_id))
        except (LookupError, ValueError):
            return UNKNOWN

    def encode(self, text: str, *, controls: bool = True) -> list[int]:
        options = {"add_special_tokens": False, "split_special_tokens": not controls}
        return list(self._tokenizer.encode(text, **options))
