"""A source for the `RequestOutput`s of a vLLM engine in this process."""

from typing import Any, Final

from unspool.engines.in_process import OutputSource, logprob_entry
from unspool.events import TokenDelta, Usage, UsageError
from unspool.requests.chat_request import Json
from unspool.stages.lexing.delta_types import plain_ids

_COMPARED_IDS: Final = 16
"""How many of the latest ids a cumulative output is checked to repeat."""


def from_vllm(
    outputs: Any, *, cumulative: bool = True, index: int | None = None, ids_only: bool = False
) -> OutputSource:
    """The deltas in one request's `RequestOutput`s: an iterable, sync or async, or a whole one.

    The objects do not say whether they repeat what came before. They do by default; with
    `RequestOutputKind.DELTA`, pass `cumulative=False`. `index` picks a choice where `n` > 1.
    `ids_only` drops the engine's text, so that the pipeline's tokenizer spells the ids.
    """
    return _VllmSource(outputs, cumulative, index, ids_only)


class _VllmSource(OutputSource):
    def __init__(self, outputs: Any, cumulative: bool, index: int | None, ids_only: bool) -> None:
        super().__init__(outputs, index, ids_only)
        self._cumulative = cumulative
        self._request_id: object = None
        self._prompt_tokens: int | None = None
        self._cached_tokens: int | None = None
        self._characters = self._tokens = 0
        self._latest_ids: list[int] = []
        self._ids_object: object = None

    def _read(self, output: Any) -> TokenDelta | None:
        if not isinstance(getattr(output, "outputs", None), list | tuple):
            raise UsageError(f"from_vllm takes RequestOutputs, not {type(output).__name__}")
        if not output.outputs:
            return None
        request_id = getattr(output, "request_id", None)
        if self._request_id not in (None, request_id):
            raise UsageError("the outputs belong to several requests: call from_vllm for each")
        self._request_id = request_id
        if (prompt := getattr(output, "prompt_token_ids", None)) is not None:
            self._prompt_tokens = len(prompt)
        if (cached := getattr(output, "num_cached_tokens", None)) is not None:
            self._cached_tokens = cached
        chosen = [choice for choice in output.outputs if self._is_chosen(choice.index)]
        return self._delta(chosen[0], alone=len(output.outputs) == 1) if chosen else None

    def _delta(self, choice: Any, alone: bool) -> TokenDelta:
        text, ids, logprobs = choice.text, choice.token_ids, getattr(choice, "logprobs", None)
        if self._cumulative:
            self._check_continues(choice, alone)
            text, ids = text[self._characters :], ids[self._tokens :]
            logprobs = logprobs and logprobs[self._tokens :]
        ids = plain_ids(ids)
        self._characters += len(text)
        self._tokens += len(ids)
        self._latest_ids = (self._latest_ids + ids)[-_COMPARED_IDS:]
        self._ids_object = choice.token_ids
        entries = list(map(_entry, ids, logprobs)) if logprobs else None
        if choice.finish_reason is None:
            return TokenDelta(text, ids, logprobs=entries)
        stop = getattr(choice, "stop_reason", None)
        usage = Usage(self._prompt_tokens, self._tokens, None, self._cached_tokens)
        return TokenDelta(text, ids, choice.finish_reason, stop, entries, usage)

    def _check_continues(self, choice: Any, alone: bool) -> None:
        """Refuse deltas that were taken for cumulative outputs, as their text would be lost."""
        ids, seen = choice.token_ids, self._tokens
        if ids is self._ids_object or not seen:  # vLLM hands out the one list that it appends to
            return
        repeats = plain_ids(ids[seen - len(self._latest_ids) : seen]) == self._latest_ids
        grew = len(ids) > seen or len(choice.text) > self._characters
        if not repeats or (alone and not grew and choice.finish_reason is None):
            raise UsageError(
                "an output does not continue the one before it: "
                "with RequestOutputKind.DELTA, pass cumulative=False"
            )


def _entry(token_id: int, candidates: Any) -> Json:
    pairs = {i: (found.decoded_token, found.logprob) for i, found in candidates.items()}
    return logprob_entry(pairs[token_id], sorted(pairs.values(), key=lambda pair: -pair[1]))
