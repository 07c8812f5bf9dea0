"""What a caller's `model`, `tokenizer` and `template` stand for, worked out once.

Every entry point begins with `resolve`, and hands its result on. A server does so at start-up.
"""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from unspool.events import UsageError
from unspool.formats import Format
from unspool.formats.choice import choose_format
from unspool.formats.parts.sides import Opening, start_mode
from unspool.model.prefill import prefilled
from unspool.prompts.prompt import Prompt, Renderer, Template
from unspool.prompts.templates import TemplateSource, find_template, with_call_writer
from unspool.requests.chat_request import ChatRequest
from unspool.stages.lexing.vocabulary import Vocabulary
from unspool.tokenizers.adapt import once_per_object, token_ids, vocabulary_of


class ResolvedModel(msgspec.Struct, frozen=True, dict=True):
    name: str
    """What the caller called it: an id, a path, or the format's name."""
    format: Format
    dialect: str | None
    """How this checkpoint spells the format's markers; None if nothing has shown that."""
    vocabulary: Vocabulary | None
    """The tokenizer, adapted."""
    template_source: TemplateSource | None

    @property
    def spoken(self) -> Format:
        """The format, in the dialect."""
        return self.format.in_dialect(self.dialect)

    @property
    def source(self) -> str | None:
        """The folder or hub id that has the model's files, unless only a format was named."""
        return None if self.name == self.format.name else self.name

    @cached_property
    def template(self) -> Template | None:
        """The chat template, if the prompt comes from one. Finding it may read or download."""
        if self._renderer.needs_template:
            return find_template(self.template_source, self.vocabulary, self.source)
        if self.template_source is not None:
            raise UsageError(
                f"the format {self.format.name} has a renderer of its own, and no template"
            )
        return None

    def render(
        self,
        request: ChatRequest,
        add_generation_prompt: bool = True,
        image_prompts: Sequence[str] | None = None,
    ) -> Prompt:
        template = self.template
        if template is not None and (calls := self.spoken.calls) is not None:
            template = with_call_writer(template, calls.write)

        def render(request: ChatRequest, add_generation_prompt: bool) -> Prompt:
            return self._renderer.render(request, template, add_generation_prompt, image_prompts)

        if request.continues is not None:
            return prefilled(request, self.spoken, render)
        return render(request, add_generation_prompt and request.add_generation_prompt)

    def opening(self, request: ChatRequest) -> Opening:
        """What a request's prompt should leave open, for when the prompt is not at hand."""
        if request.continues is not None:
            can_start = start_mode(request.continues) in self.spoken.table.modes
            return request.continues if can_start else "turn"
        renderer = self.format.prompt
        thinking = request.thinking if renderer is None else renderer.thinking(request)
        return self.format.start.opening(thinking)

    def read_turn(self, request: ChatRequest, prompt: Prompt) -> tuple[Self, Opening]:
        """`read_prompt`, for a request's own prompt. No marker need show that content has begun."""
        model, opening = self.read_prompt(prompt.own_text)
        return model, opening if request.continues is None else model.opening(request)

    def read_prompt(self, prompt: str | Sequence[int]) -> tuple[Self, Opening]:
        """This model with the dialect that a prompt shows, and what the prompt leaves open.

        It looks at as little of the prompt's end as settles that.
        """
        size = 64 if isinstance(prompt, str) else 4
        while True:
            tail, model = self._tail(prompt, size), self
            if self.dialect is None and self.format.dialects is not None:
                model = replace(self, dialect=self.format.dialect_in([tail]))
            opening = model.spoken.opening_of(tail)
            if opening is not None or size >= len(prompt):
                return model, opening or "turn"
            size *= 8

    @property
    def _renderer(self) -> Renderer:
        if self.format.prompt is None:
            raise UsageError(
                f"the format {self.format.name} has no prompt: unspool only parses its output"
            )
        return self.format.prompt

    def _tail(self, prompt: str | Sequence[int], size: int) -> str:
        if isinstance(prompt, str):
            return prompt[-size:]
        sliceable = hasattr(prompt, "__getitem__") and not isinstance(prompt, Mapping)
        ids = token_ids(prompt[-size:] if sliceable else None, "prompt")
        if self.vocabulary is None:
            raise UsageError("a prompt given as token ids needs tokenizer=")
        return b"".join(map(self.vocabulary.piece, ids)).decode(errors="replace")


def resolve(
    model: str | Format,
    *,
    tokenizer: Any = None,
    template: TemplateSource | None = None,
    download: bool = True,
) -> ResolvedModel:
    """Without `download`, as for a name that a file gave, the hub is never asked."""
    vocabulary = None if tokenizer is None else vocabulary_of(tokenizer)
    format = choose_format(model, vocabulary, template, download).format
    dialect = None if vocabulary is None else _dialect_of(vocabulary, format)
    name = format.name if isinstance(model, Format) else os.fspath(model)
    return ResolvedModel(name, format, dialect, vocabulary, template)


@once_per_object
def _dialect_of(vocabulary: Vocabulary, format: Format) -> str | None:
    # A vocabulary may keep the bare spellings beside those with a suffix; the longer are used.
    return format.dialect_in(sorted(vocabulary.controls, key=len, reverse=True))
