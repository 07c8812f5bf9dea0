"""Encodes text in which only some spellings of control tokens are those tokens.

Cutting the text there and encoding each part alone gives other ids than the model was trained on:
SentencePiece puts a space before every part, and a token cannot take the whitespace beside it. So
the text stays whole. In a copy of the tokenizer each control token gets a secret name, its alias,
and the spellings that are meant as tokens are replaced with those.
"""

import json
import secrets
from collections.abc import Collection, Sequence
from typing import Any

from unspool.tokenizers.tokenizer import Part, any_control

_PLAIN = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)


def private_copy(backend: Any) -> dict[str, Any]:
    """A tokenizer's data. The caller's object may be set to truncate, and must stay as it is."""
    data: dict[str, Any] = json.loads(backend.to_str())
    return data | {"truncation": None, "padding": None}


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
        self._backend = type(backend).from_str(
            json.dumps(data | {"added_tokens": [*added, anchor]})
        )
        # The copy numbers its added tokens afresh.
        self._real_id = {self._backend.token_to_id(t["content"]): t["id"] for t in added}
        self._alias_ids = frozenset(map(self._backend.token_to_id, self._alias_of.values()))

    def encode(self, parts: Sequence[Part], is_first: bool) -> list[int]:
        texts, tokens = ["" if is_first else self._earlier_text], set[int]()
        for text, has_controls in parts:
            split = self._any_control.split(text) if has_controls else [text]
            tokens.update(range(len(texts) + 1, len(texts) + len(split), 2))
            texts += split
        while True:
            aliased = [self._alias_of[t] if i in tokens else t for i, t in enumerate(texts)]
            encoding = self._backend.encode("".join(aliased), add_special_tokens=False)
            ids = encoding.ids
            if sum(map(self._alias_ids.__contains__, ids)) >= len(tokens):
                return [self._real_id.get(i, i) for i in ids[0 if is_first else 1 :]]
            # Some tokens count only after a space. Elsewhere their spelling is text.
            tokens &= self._matched(aliased, encoding)

    def _matched(self, texts: Sequence[str], encoding: Any) -> set[int]:
        """The indexes of those of `texts` that became a control token."""
        covered = {
            position
            for token_id, span in zip(encoding.ids, encoding.offsets, strict=True)
            if token_id in self._alias_ids
            for position in range(*span)
        }
        matched, start = set(), 0
        for i, text in enumerate(texts):
            if start + len(text) // 2 in covered:
                matched.add(i)
            start += len(text)
        return matched
