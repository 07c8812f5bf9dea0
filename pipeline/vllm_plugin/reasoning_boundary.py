"""Tells vLLM's engine where reasoning ends, for its own constraints and its thinking budget."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Final

from vllm.reasoning import ReasoningParser

from unspool.formats import Format
from unspool.identity_cache import once_per_object
from unspool.model.loading import Model, load
from unspool.tokenizers.adapt import vocabulary_of

AUTO: Final = "auto"
"""In place of a format: whichever the served model's id and chat template show."""
TEMPLATE_VARIABLE: Final = "UNSPOOL_TEMPLATE"
"""vLLM does not tell a parser of its `--chat-template`, so that is named again here."""


@once_per_object
def served_model(format: Format | str, tokenizer: Any) -> Model:
    """vLLM makes parsers for each request, and gives them all one tokenizer."""
    if isinstance(format, Format):
        return load(format, tokenizer=tokenizer)
    origin = getattr(tokenizer, "name_or_path", None) or ""
    return load(str(origin), tokenizer=tokenizer, template=os.environ.get(TEMPLATE_VARIABLE))


def opens_reasoning(prompt: Sequence[int], model: Model) -> bool:
    return model.read_prompt(prompt)[1] == "reasoning"


class ReasoningBoundary(ReasoningParser):
    """It keeps no state, since the engine also asks about draft tokens that it then discards."""

    unspool_format: ClassVar[Format | str]

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        self._model = served_model(self.unspool_format, tokenizer)
        self._vocabulary = vocabulary_of(tokenizer)
        markers = self._model.spoken.reasoning_markers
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
        return not opens_reasoning(input_ids, self._model)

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
