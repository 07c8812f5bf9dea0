"""Tokenizers of the `tokenizers` and `transformers` libraries."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Final

from unspool.tokenizers.aliases import (
    AliasedEncoder,
    added_tokens_of,
    backend_from,
    ids_from,
    private_copy,
    runnable,
)
from unspool.tokenizers.id_cache import IdCache
from unspool.tokenizers.tokenizer import UNKNOWN, Part, Tokenizer, any_control, well_formed

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SHIFTED = [byte for byte in range(0x100) if byte not in _PRINTABLE]
_BYTE_OF: Final = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + i): byte for i, byte in enumerate(_SHIFTED)
}
"""Byte-level vocabularies write each byte as a printable character."""

_byte_token = re.compile(r"<0x([0-9A-F]{2})>").fullmatch
_like_a_marker = re.compile(r"[<>\[\]｜◁].+[<>\[\]｜▷]", re.DOTALL).fullmatch
"""Brackets may face either way, as in MiniMax's `]~b]` and `[e~[`."""


def sentencepiece_bytes(token: str) -> bytes:
    if byte := _byte_token(token):
        return bytes.fromhex(byte[1])
    return token.replace("▁", " ").encode()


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
        return sentencepiece_bytes(token)


class FastTokenizer(_Pieces):
    """A `tokenizers.Tokenizer`."""

    def __init__(self, backend: Any, config: Mapping[str, Any]) -> None:
        self._has_decoder = getattr(backend, "decoder", True) is not None
        backend = runnable(backend)
        added = added_tokens_of(backend)
        super().__init__(added, config, lambda token: backend.token_to_id(token) is not None)
        self._backend, self._cache = backend, IdCache()
        self._aliased_cache = IdCache()
        # A control token that reaches back, or that is part of a longer token, is no place to cut.
        loose = [t for t in added.values() if t.lstrip or t.single_word or t.normalized]
        longer = "\0".join(token.content[1:] for token in added.values())
        places = self.controls.keys() - {token.content for token in loose}
        self._at_places = any_control(place for place in places if place not in longer)

    def piece(self, token_id: int) -> bytes:
        known = 0 <= token_id < 2**32
        return self._bytes(token_id, self._backend.id_to_token(token_id) if known else None)

    def encode(self, text: str, *, controls: bool = True) -> list[int]:
        return self.encode_parts([(text, controls)])

    def encode_parts(self, parts: Sequence[Part], *, is_first: bool = True) -> list[int]:
        parts = [(well_formed(text), controls) for text, controls in parts]
        if is_first and len(parts) == 1 and parts[0][1]:
            return self._encode_in_stretches(parts[0][0])
        starts = [
            i for i, (text, own) in enumerate(parts) if i and own and self._at_places.match(text)
        ]
        ids: list[int] = []
        for start, end in pairwise([0, *starts, len(parts)]):
            ids += self._encode_aliased(parts[start:end], is_first or start > 0)
        return ids

    def _encode_aliased(self, stretch: Sequence[Part], is_first: bool) -> Sequence[int]:
        shape = is_first, [(len(text), controls) for text, controls in stretch]
        key = repr(shape) + "".join(text for text, _ in stretch)
        encoder = self._aliased_encoder
        return self._aliased_cache.ids_of(key, lambda _: encoder.encode(stretch, is_first))

    def _encode_in_stretches(self, text: str) -> list[int]:
        """Each runs from one control token to the next, and is known again on a later turn."""
        starts = [0, *(found.start() for found in self._at_places.finditer(text)), len(text)]
        ids: list[int] = []
        for start, end in pairwise(starts):
            ids += self._cache.ids_of(text[start:end], self._encode_whole)
        return ids

    def _encode_whole(self, text: str) -> list[int]:
        return ids_from(self._encoder, text)

    def _decode_alone(self, token_id: int) -> str | None:
        if self._byte_level or not self._has_decoder:
            return None
        return str(self._backend.decode([token_id], skip_special_tokens=False))

    @cached_property
    def _encoder(self) -> Any:
        return backend_from(private_copy(self._backend))

    @cached_property
    def _aliased_encoder(self) -> AliasedEncoder:
        return AliasedEncoder(self._backend, self.controls)

    def __getstate__(self) -> dict[str, Any]:
        # The encoders are as large as the backend, and are made again on use.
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

    def _encode_later(self, text: str, controls: bool) -> list[int]:
        if self._spaces_only_the_start:
            # A line break takes that space, unless the vocabulary merges it with the text.
            lead, ids = self.encode("\n"), self.encode("\n" + text, controls=controls)
            if ids[: len(lead)] == lead:
                return ids[len(lead) :]
        return self.encode(text, controls=controls)

    @cached_property
    def _spaces_only_the_start(self) -> bool:
        """Whether a space is put before a text, but not before what follows a control token."""
        control = next(iter(self.controls), "")
        return self.encode(control + "a") != self.encode(control) + self.encode("a")

    def _decode_alone(self, token_id: int) -> str | None:
        return None if self._byte_level else str(self._tokenizer.decode([token_id]))
