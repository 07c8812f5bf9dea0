"""Mistral's tokenizers: `tekken.json`, and the objects that are built on mistral-common."""

import base64
import re
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import msgspec

from unspool.tokenizers.huggingface import sentencepiece_bytes
from unspool.tokenizers.tiktoken_model import in_blocks
from unspool.tokenizers.tokenizer import UNKNOWN, Tokenizer, any_control

_NAMED_TOKENS: Final = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_UNLISTED_CONTROLS: Final = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]"),
    *("[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"),
    "[TOOL_CONTENT]",
)
"""In order of id, the control tokens of the early files, which do not list theirs."""


class _Mistral(Tokenizer):
    """Mistral's encoders take all text as ordinary, so control tokens are found here."""

    def __init__(self, spellings: Mapping[int, str], config: Mapping[str, Any]) -> None:
        super().__init__({text: i for i, text in spellings.items()}, {**_NAMED_TOKENS, **config})
        self._spellings = spellings
        self._any_control = any_control(self.controls)

    def encode(self, text: str, *, controls: bool = True) -> list[int]:
        return self._encode(text, controls, is_first=True)

    def _encode_later(self, text: str, controls: bool) -> list[int]:
        return self._encode(text, controls, is_first=False)

    def _encode(self, text: str, controls: bool, is_first: bool) -> list[int]:
        ids: list[int] = []
        for i, part in enumerate(self._any_control.split(text) if controls else [text]):
            if i % 2:
                ids.append(self.controls[part])
            elif part:
                ids += self._encode_ordinary(part, is_first and not i)
        return ids

    @abstractmethod
    def _encode_ordinary(self, text: str, is_first: bool) -> list[int]: ...


class Tekken(_Mistral):
    """A tiktoken vocabulary whose ids come after those of the control tokens."""

    def __init__(
        self, encoding: Any, spellings: Mapping[int, str], config: Mapping[str, Any]
    ) -> None:
        super().__init__(spellings, config)
        self._encoding = encoding

    def piece(self, token_id: int) -> bytes:
        if token_id in self._spellings:
            return self._spellings[token_id].encode()
        try:
            return bytes(self._encoding.decode_single_token_bytes(token_id - len(self._spellings)))
        except (KeyError, OverflowError):
            return UNKNOWN

    def _encode_ordinary(self, text: str, is_first: bool) -> list[int]:
        try:
            ranks = self._encoding.encode(text)
        except ValueError:  # the pattern gives up on a very long run of whitespace
            ranks = [rank for block in in_blocks(text) for rank in self._encoding.encode(block)]
        offset = len(self._spellings)
        return [rank + offset for rank in ranks]


class MistralSentencePiece(_Mistral):
    """mistral-common's `SentencePieceTokenizer`."""

    def __init__(self, tokenizer: Any, config: Mapping[str, Any]) -> None:
        super().__init__({i: tokenizer.id_to_piece(i) for i in tokenizer.special_ids}, config)
        self._tokenizer = tokenizer

    def piece(self, token_id: int) -> bytes:
        if not 0 <= token_id < self._tokenizer.n_words:
            return UNKNOWN
        return sentencepiece_bytes(self._tokenizer.id_to_piece(token_id))

    def _decode_alone(self, token_id: int) -> str:
        return str(self._tokenizer.decode([token_id]))

    def _encode_ordinary(self, text: str, is_first: bool) -> list[int]:
        # A line break takes the space that is put before all text, and merges with nothing.
        lead = "" if is_first else "\n"
        whole = re.sub("[\ud800-\udfff]", "\ufffd", lead + text)
        ids = self._tokenizer.encode(whole, bos=False, eos=False)
        return list(ids[len(self._tokenizer.encode(lead, bos=False, eos=False)) :])


def mistral_core(tokenizer: Any) -> Any:
    """mistral-common's innermost tokenizer, which it, `transformers` and vLLM wrap; else None."""
    for name in ("tokenizer", "instruct_tokenizer", "tokenizer"):
        tokenizer = getattr(tokenizer, name, tokenizer)
    return (
        tokenizer if hasattr(tokenizer, "n_words") and hasattr(tokenizer, "id_to_piece") else None
    )


def folder_of(core: Any) -> Path | None:
    with suppress(ValueError):  # it was built in memory
        return Path(core.file_path).parent
    return None


def adapt_mistral(core: Any, config: Mapping[str, Any]) -> Tokenizer:
    if not hasattr(core, "id_to_byte_piece"):
        return MistralSentencePiece(core, config)
    spellings = {i: core.id_to_piece(i) for i in range(core.num_special_tokens)}
    ordinary = range(len(spellings), core.n_words)
    ranks = {core.id_to_byte_piece(i): rank for rank, i in enumerate(ordinary)}
    return Tekken(_encoding(core._model._pat_str, ranks), spellings, config)


class _Word(msgspec.Struct):
    rank: int
    token_bytes: str


class _Control(msgspec.Struct):
    rank: int
    token_str: str


class _Settings(msgspec.Struct):
    pattern: str
    default_vocab_size: int
    default_num_special_tokens: int


class _TekkenFile(msgspec.Struct):
    config: _Settings
    vocab: list[_Word]
    special_tokens: list[_Control] | None = None


def read_tekken(data: bytes, config: Mapping[str, Any]) -> Tekken:
    file = msgspec.json.decode(data.decode("utf-8-sig"), type=_TekkenFile)
    named = dict(enumerate(_UNLISTED_CONTROLS))
    if file.special_tokens is not None:
        named = {token.rank: token.token_str for token in file.special_tokens}
    reserved = file.config.default_num_special_tokens
    spellings = {i: named.get(i, f"<SPECIAL_{i}>") for i in range(reserved)}
    # The file holds more words than the model has.
    size = file.config.default_vocab_size - reserved
    ranks = {base64.b64decode(w.token_bytes): w.rank for w in file.vocab if w.rank < size}
    return Tekken(_encoding(file.config.pattern, ranks), spellings, config)


def _encoding(pattern: str, ranks: dict[bytes, int]) -> Any:
    import tiktoken

    return tiktoken.Encoding("tekken", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
