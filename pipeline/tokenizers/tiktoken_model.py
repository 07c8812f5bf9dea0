"""Kimi's tokenizer: a tiktoken vocabulary, with the control tokens in its config."""

import base64
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, pairwise
from typing import Any, Final

from unspool.tokenizers.id_cache import IdCache
from unspool.tokenizers.tokenizer import UNKNOWN, Tokenizer, any_control

_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"

# The pre-tokenizer's pattern is in none of the model's config files.
_SPLIT: Final = "|".join(
    (
        r"[\p{Han}]+",
        rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_CONTRACTION}",
        rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_CONTRACTION}",
        r"\p{N}{1,3}",
        r" ?[^\s\p{L}\p{N}]+[\r\n]*",
        r"\s*[\r\n]+",
        r"\s+(?!\S)",
        r"\s+",
    )
)
_BLOCK: Final = 400_000
_RUN: Final = 25_000
_runs = re.compile(r"\s+|\S+").finditer
_half_a_run = re.compile(rf"\s{{{_RUN // 2}}}|\S{{{_RUN // 2}}}").match


class TiktokenTokenizer(Tokenizer):
    def __init__(self, encoding: Any, config: Mapping[str, Any]) -> None:
        spellings = encoding.special_tokens_set
        super().__init__({text: encoding.encode_single_token(text) for text in spellings}, config)
        self._encoding, self._cache = encoding, IdCache()
        self._at_controls = any_control(spellings)

    def piece(self, token_id: int) -> bytes:
        try:
            return bytes(self._encoding.decode_single_token_bytes(token_id))
        except (KeyError, OverflowError):
            return UNKNOWN

    def encode(self, text: str, *, controls: bool = True) -> list[int]:
        ids: list[int] = []
        cuts, end = list(accumulate(map(len, in_blocks(text)))), 0
        # No token reaches across a control token, so the texts between them are known again.
        for i, piece in enumerate(self._at_controls.split(text) if controls else [text]):
            start, end = end, end + len(piece)
            if i % 2:
                ids.append(self.controls[piece])  # whole, even where a cut falls inside it
            elif piece:
                inside = cuts[bisect_right(cuts, start) : bisect_left(cuts, end)]
                for a, b in pairwise([start, *inside, end]):
                    ids += self._cache.ids_of(text[a:b], self._encoding.encode_ordinary)
        return ids


def in_blocks(text: str) -> Iterable[str]:
    """Cut long text where Moonshot's tokenizer does, since the cuts change the ids."""
    return (text,) if len(text) <= _RUN else _blocks(text)


def _blocks(text: str) -> Iterator[str]:
    for offset in range(0, len(text), _BLOCK):
        block, start = text[offset : offset + _BLOCK], 0
        # A run that is long enough to be cut covers one of these halves.
        if any(_half_a_run(block, at) for at in range(0, len(block), _RUN // 2)):
            for run in _runs(block):
                for cut in range(run.start() + _RUN, run.end(), _RUN):
                    yield block[start:cut]
                    start = cut
        yield block[start:]


def read_tiktoken(model: bytes, config: Mapping[str, Any]) -> TiktokenTokenizer:
    import tiktoken

    lines = (line.split() for line in model.splitlines() if line.strip())
    ranks = {base64.b64decode(token, validate=True): int(rank) for token, rank in lines}
    added = config.get("added_tokens_decoder")
    if not added:
        raise ValueError("its control tokens are not listed in a tokenizer_config.json beside it")
    controls = {token["content"]: int(token_id) for token_id, token in added.items()}
    encoding = tiktoken.Encoding(
        "kimi", pat_str=_SPLIT, mergeable_ranks=ranks, special_tokens=controls
    )
    return TiktokenTokenizer(encoding, config)
