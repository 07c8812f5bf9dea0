"""Tells vLLM's engine where reasoning ends, for its own constraints and its thinking budget."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from vllm.reasoning import ReasoningParser

from unspool.build import dialect_of, read_prompt
from unspool.formats import Format
from unspool.tokenizers.adapt import vocabulary_of


def opens_reasoning(prompt: Sequence[int], format: Format, tokenizer: Any) -> bool:
    vocabulary = vocabulary_of(tokenizer)
    return read_prompt(prompt, format, dialect_of(vocabulary, format), vocabulary)[0] == "reasoning"


class ReasoningBoundary(ReasoningParser):
    """It keeps no state, since the engine also asks about draft tokens that it then discards."""

    unspool_format: ClassVar[Format]

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        format, self._vocabulary = self.unspool_format, vocabulary_of(tokenizer)
        markers = format.in_dialect(dialect_of(self._vocabulary, format)).reasoning_markers
        self._opening: str | None = markers[0] if markers else None
        self._closing: str | None = markers[1] if markers else None

    @property
    def reasoning_start_str(self) -> str | None:
        return self._opening

    @property
    def reasoning_end_str(self) -> str | None:
        return self._closing

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        # A model that could open reasoning itself need not do so, and waiting for it to close
        # would then leave the whole answer unconstrained.
        return not opens_reasoning(input_ids, self.unspool_format, self.model_tokenizer)

    def is_reasoning_end_streaming(
        self, input_ids: Sequence[int], delta_ids: Iterable[int]
    ) -> bool:
        if self._closing is None:
            return True
        fresh, piece = list(delta_ids), self._vocabulary.piece
        if (token := self._vocabulary.controls.get(self._closing)) is not None:
            return token in fresh
        # Look back only as far as a marker that ends in the fresh tokens can begin.
        closing = self._closing.encode()
        tail = b"".join(map(piece, input_ids[-len(fresh) - len(closing) :]))
        reach = sum(len(piece(token)) for token in fresh) + len(closing) - 1
        return closing in tail[-reach:]
