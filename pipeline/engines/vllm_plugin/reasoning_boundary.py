"""Tells vLLM's engine where reasoning ends, for its own constraints and its thinking budget."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from vllm.reasoning import ReasoningParser

from unspool.build import dialect_of, read_prompt
from unspool.events import Role
from unspool.events.lexical import REASONING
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
        modes = format.in_dialect(dialect_of(self._vocabulary, format)).table.modes
        self._rules = [rule for mode in modes.values() for rule in mode.rules if not rule.damaged]
        closings = (r.mark.text.strip() for r in self._rules if r.role == Role.REASONING_CLOSE)
        self._closing = next(closings, None)

    @property
    def reasoning_start_str(self) -> str | None:
        openings = (rule.mark.text.strip() for rule in self._rules if rule.to == REASONING)
        return next(openings, None)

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
