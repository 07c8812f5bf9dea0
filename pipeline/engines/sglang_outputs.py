"""A source for the dicts of an SGLang engine in this process."""

from typing import Any

from unspool.chunks import SglangText
from unspool.engines.in_process import OutputSource, logprob_entry
from unspool.events import TokenDelta, Usage, UsageError
from unspool.requests.chat_request import Json
from unspool.stages.lexing.delta_types import usage_counts


def from_sglang(
    outputs: Any,
    *,
    cumulative: bool | None = None,
    index: int | None = None,
    ids_only: bool = False,
) -> OutputSource:
    """The deltas in one request's dicts: an iterable, sync or async, or a whole one.

    A dict's ids and its count of tokens show whether it repeats what came before, so only dicts
    that lack them need `cumulative`. `index` picks a choice where `n` > 1, or one of a batch.
    `ids_only` drops the engine's text, so that the pipeline's tokenizer spells the ids.
    """
    return _SglangSource(outputs, cumulative, index, ids_only)


class _SglangSource(OutputSource):
    def __init__(
        self, outputs: Any, cumulative: bool | None, index: int | None, ids_only: bool
    ) -> None:
        super().__init__(outputs, index, ids_only)
        self._text = SglangText(cumulative)
        self._positions: dict[object, int] = {}  # of the choices, by their request ids

    def _read(self, output: Any) -> TokenDelta | None:
        meta = output.get("meta_info") if isinstance(output, dict) else None
        if not isinstance(meta, dict):
            kind = "a dict without it" if isinstance(output, dict) else type(output).__name__
            raise UsageError(f"from_sglang takes dicts with meta_info, not {kind}")
        # Streamed choices are numbered. Whole ones come as a list, in order.
        position = self._positions.setdefault(meta.get("id"), len(self._positions))
        if not self._is_chosen(output.get("index", position)):
            return None
        text, ids = self._text.new_in(output)
        finish = meta.get("finish_reason") or None
        prompt, completion, _, cached = usage_counts(meta)
        usage = Usage(prompt, completion, None, cached) if finish else None
        return TokenDelta(text, ids, finish, None, _logprobs(meta, len(ids)), usage)


def _logprobs(meta: Json, count: int) -> list[Json] | None:
    """Of the latest `count` tokens. SGLang gives each as (log probability, id, text)."""
    chosen = meta.get("output_token_logprobs")
    if not (count and chosen):
        return None
    tops = meta.get("output_top_logprobs") or [None] * count
    return [
        logprob_entry((token[2], token[0]), [(rival[2], rival[0]) for rival in top or ()])
        for token, top in zip(chosen[-count:], tops[-count:], strict=False)
    ]
