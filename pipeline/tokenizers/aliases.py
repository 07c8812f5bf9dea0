"""Encodes text in which only some spellings of control tokens are those tokens.

Cutting the text there and encoding each part alone gives other ids than the model was trained on:
SentencePiece puts a space before every part, and a token cannot take the whitespace beside it. So
the text stays whole. In a copy of the tokenizer each control token gets a secret name, its alias,
and the spellings that are meant as tokens are replaced with those.
"""

import json
import secrets
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from typing import Any, cast

from unspool.tokenizers.tokenizer import Part, any_control

_PLAIN = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
_CONTEXT = 64
"""Enough characters to hold an alias, and the whitespace after it."""
_LONG = 10_000
"""Characters that take some milliseconds to tokenize."""


def ids_from(backend: Any, text: str) -> list[int]:
    """`encode` holds the GIL, which stops all other threads. A batch does not, but starts more."""
    if len(text) > _LONG and hasattr(backend, "encode_batch_fast"):
        encoding = backend.encode_batch_fast([text], add_special_tokens=False)[0]
    else:
        encoding = backend.encode(text, add_special_tokens=False)
    return cast(list[int], encoding.ids)


def private_copy(backend: Any) -> dict[str, Any]:
    """A tokenizer's data. The caller's object may be set to truncate, and must stay as it is."""
    # A compiled tokenizer gives its JSON only to be pickled.
    text = backend.to_str() if hasattr(backend, "to_str") else backend.__reduce__()[1][0]
    data: dict[str, Any] = json.loads(text)
    return data | {"truncation": None, "padding": None}


def runnable(backend: Any) -> Any:
    """From version 1 of the library on, a `Tokenizer` must be compiled before it is used."""
    return backend.compile() if hasattr(backend, "compile") else backend


def added_tokens_of(backend: Any) -> Mapping[int, Any]:
    added: Mapping[int, Any] | None = getattr(backend, "added_tokens", None)
    return backend.get_added_tokens_decoder() if added is None else added


def backend_from(data: Mapping[str, Any]) -> Any:
    import tokenizers

    return runnable(tokenizers.Tokenizer.from_str(json.dumps(data)))


class AliasedEncoder:
    def __init__(self, backend: Any, controls: Collection[str]) -> None:
        secret = secrets.token_hex(12)
        self._alias_of = {text: f"<{secret}.{i}>" for i, text in enumerate(controls)}
        self._any_control = any_control(controls)
        self._earlier_text = f"<{secret}>"
        data = private_copy(backend)
        added = data["added_tokens"]
        for token in added:
            token["content"] = self._alias_of.get(token["content"], token["content"])
        if data["model"]["type"] == "Unigram":  # which would find the spellings among its words
            for word in data["model"]["vocab"]:
                word[0] = self._alias_of.get(word[0], word[0])
        anchor = {"id": backend.get_vocab_size(), "content": self._earlier_text, **_PLAIN}
        self._backend = backend_from(data | {"added_tokens": [*added, anchor]})
        # The copy numbers its added tokens afresh.
        new_id = {token.content: i for i, token in added_tokens_of(self._backend).items()}
        self._real_id = {new_id.get(t["content"]): t["id"] for t in added}
        self._alias_ids = frozenset(map(new_id.get, self._alias_of.values()))

    def encode(self, parts: Sequence[Part], is_first: bool) -> list[int]:
        texts, tokens = ["" if is_first else self._earlier_text], set[int]()
        for text, has_controls in parts:
            split = self._any_control.split(text) if has_controls else [text]
            tokens.update(range(len(texts) + 1, len(texts) + len(split), 2))
            texts += split
        while True:
            aliased = [self._alias_of[t] if i in tokens else t for i, t in enumerate(texts)]
            ids = ids_from(self._backend, "".join(aliased))
            if (
                self._count(ids) >= len(tokens)
                or (matched := self._matched(aliased, tokens)) == tokens
            ):
                return [self._real_id.get(i, i) for i in ids[0 if is_first else 1 :]]
            # Some tokens count only after a space. Elsewhere their spelling is text.
            tokens = matched

    def _count(self, ids: Sequence[int]) -> int:
        return sum(i in self._alias_ids for i in ids)  # unlike `map`, this lets other threads run

    def _matched(self, texts: Sequence[str], tokens: set[int]) -> set[int]:
        """Which of the aliases among `texts` become tokens. Each is tried in its place."""
        whole, starts = "".join(texts), [0, *accumulate(map(len, texts))]

        def count(start: int, end: int) -> int:
            return self._count(ids_from(self._backend, whole[max(start - _CONTEXT, 0) : end]))

        return {
            i
            for i in tokens
            if count(starts[i], starts[i + 1] + 1) > count(starts[i], starts[i] + 1)
        }
