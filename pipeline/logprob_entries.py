"""Puts an engine's log probabilities into the shape of OpenAI's chat API."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from unspool.requests.chat_request import Json
from unspool.stages.lexing.vocabulary import Vocabulary

_NAMED_BY_ID: Final = re.compile(r"token_id:(\d{1,9})")


@dataclass(frozen=True)
class LogprobEntries:
    alternatives: int | None = None
    """How many were asked for. Engines add the sampled token to them."""
    vocabulary: Vocabulary | None = None
    """Has the bytes of a token that is part of a character, which an engine's text loses."""

    def read(self, entries: list[Json], ids: Sequence[int]) -> list[Json]:
        known: Sequence[int | None] = ids if len(ids) == len(entries) else [None] * len(entries)
        return list(map(self._entry, entries, known))

    def _entry(self, entry: Json, token_id: int | None) -> Json:
        tops = entry.get("top_logprobs") or []
        if self.alternatives is not None:
            tops = sorted(tops, key=_improbability)[: self.alternatives]
        tops = [self._token(t, token_id if t["token"] == entry["token"] else None) for t in tops]
        return self._token(entry, token_id) | {"top_logprobs": tops}

    def _token(self, item: Json, token_id: int | None) -> Json:
        text = item["token"]
        raw = item.get("bytes") or text.encode(errors="replace")
        if named := _NAMED_BY_ID.fullmatch(text):
            token_id = int(named[1])
        # llama-server, which gives an `id`, has the right bytes itself.
        if self.vocabulary is not None and token_id is not None and "id" not in item:
            raw = self.vocabulary.piece(token_id)
            text = raw.decode(errors="backslashreplace")
        return {"token": text, "logprob": item.get("logprob"), "bytes": list(raw)}


def _improbability(item: Json) -> float:
    return float("inf") if item.get("logprob") is None else -float(item["logprob"])


def from_columns(logprobs: Json) -> list[Json]:
    """The entries in the `logprobs` of `/v1/completions`, which has a list for each field."""
    tokens = logprobs.get("tokens") or []
    tops = logprobs.get("top_logprobs") or [None] * len(tokens)
    return [
        {
            "token": token,
            "logprob": logprob,
            "top_logprobs": [{"token": t, "logprob": p} for t, p in (top or {}).items()],
        }
        for token, logprob, top in zip(
            tokens, logprobs.get("token_logprobs") or (), tops, strict=False
        )
    ]
