"""A source for the dicts of an SGLang engine in this process."""

from typing import Any

from unspool.chunks import EngineError
from unspool.engines.in_process import OutputSource, logprob_entry
from unspool.events import TokenDelta, Usage, UsageError
from unspool.requests.chat_request import Json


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
        self._cumulative = cumulative
        self._positions: dict[object, int] = {}  # of the choices, by their request ids
        self._characters = self._tokens = 0

    def _read(self, output: Any) -> TokenDelta | None:
        meta = output.get("meta_info") if isinstance(output, dict) else None
        if not isinstance(meta, dict):
            kind = "a dict without it" if isinstance(output, dict) else type(output).__name__
            raise UsageError(f"from_sglang takes dicts with meta_info, not {kind}")
        # Streamed choices are numbered. Whole ones come as a list, in order.
        position = self._positions.setdefault(meta.get("id"), len(self._positions))
        if not self._is_chosen(output.get("index", position)):
            return None
        finish = meta.get("finish_reason") or None
        aborted = isinstance(finish, dict) and finish.get("type") == "abort"
        if finish and aborted and finish.get("status_code"):
            raise EngineError(f"the engine gave up: {finish.get('message')}", finish["status_code"])

        text, ids = output.get("text"), output.get("output_ids") or []
        total = meta.get("completion_tokens")
        if aborted and ids and total == self._tokens:
            # In either mode, the notice of an abort repeats the whole text and the last id.
            text, ids = text and text[self._characters :], []
        elif self._repeats(ids, total):
            text, ids = text and text[self._characters :], ids[self._tokens :]
        self._characters += len(text or "")
        self._tokens += len(ids)
        cached = meta.get("cached_tokens")
        usage = Usage(meta.get("prompt_tokens"), total, None, cached) if finish else None
        return TokenDelta(text, ids, finish, None, _logprobs(meta, len(ids)), usage)

    def _repeats(self, ids: list[int], total: int | None) -> bool:
        """Whether a dict begins with all that came before it."""
        if self._cumulative is not None:
            return self._cumulative
        if not (self._characters or self._tokens):
            return False
        if total is not None and (ids or self._tokens):
            if len(ids) == total:
                return True
            if len(ids) == total - self._tokens:
                return False
        raise UsageError(
            "the dicts' output_ids and completion_tokens do not show whether each repeats the "
            "one before it: pass cumulative=True or cumulative=False"
        )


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
