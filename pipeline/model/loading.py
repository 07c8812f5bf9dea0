"""`load` turns a name into a `Model`. Every entry point begins with it, and hands its result on."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from unspool.events import UsageError
from unspool.formats import Format
from unspool.formats.choice import NO_TEMPLATE, Choice, choose_format
from unspool.formats.parts.sides import Opening
from unspool.identity_cache import once_per_object
from unspool.model.prefill import prefilled
from unspool.prompts.model_files import ModelFiles, TemplateSource
from unspool.prompts.prompt import Prompt, Renderer, Template
from unspool.requests.chat_request import ChatRequest
from unspool.runtime.compose import token_ids
from unspool.stages.lexing.modes import start_mode
from unspool.stages.lexing.vocabulary import Vocabulary


class Model(msgspec.Struct, frozen=True):
    """A model's format, tokenizer and chat template. `load` makes one."""

    name: str
    """What the caller called it: an id, a path, or the format's name."""
    format: Format
    dialect: str | None
    """How this checkpoint spells the format's markers; None if nothing has shown that."""
    vocabulary: Vocabulary | None
    """The tokenizer, adapted."""
    files: ModelFiles
    hub_id: str | None = None
    """Where its files are, if they have not been needed yet."""

    @property
    def spoken(self) -> Format:
        """The format, in the dialect."""
        return self.format.in_dialect(self.dialect)

    @property
    def with_files(self) -> "Model":
        """The model for writing prompts. Only now does a known hub id cause a download."""
        if self.hub_id is None or not self._renderer.needs_template:
            return self
        return _chosen(self.name, choose_format(self.hub_id, self.vocabulary, download="always"))

    @property
    def template(self) -> Template | None:
        """The chat template, if the prompt comes from one."""
        if self._renderer.needs_template:
            if self.files.template is None:
                raise UsageError(NO_TEMPLATE)
            return self.files.template
        if self.files.given_template is not None:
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
            template = template._replace(write_calls=calls.write)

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


ModelSource = Model | Format | str | os.PathLike[str]


def load(name: ModelSource, tokenizer: Any = None, template: TemplateSource | None = None) -> Model:
    """Read a model's files, once. Every `model` argument takes the result.

    A folder brings its tokenizer and template. So does a hub id: at once if unspool does not know
    the id, and otherwise when the first prompt is written.

    Args:
        name: A model's id or folder, a format's name or file, or a `Format`.
        tokenizer: A tokenizer, or its folder or hub id, in place of the model's own.
        template: Jinja text, its file or a folder, in place of the model's own.
    """
    if not isinstance(name, Model):
        return _chosen(name, choose_format(name, tokenizer, template))
    if tokenizer is not None or template is not None:
        raise UsageError("a Model has its own tokenizer and template: give them to unspool.load")
    return name


def load_offline(name: str, tokenizer: Any) -> Model:
    """For a name that a file gave, about which the hub is never asked."""
    return _chosen(name, choose_format(name, tokenizer, download="never"))


def _chosen(name: Format | str | os.PathLike[str], choice: Choice) -> Model:
    format, _, files, hub_id = choice
    dialect = None if files.vocabulary is None else _dialect_of(files.vocabulary, format)
    called = format.name if isinstance(name, Format) else os.fspath(name)
    return Model(called, format, dialect, files.vocabulary, files, hub_id)


@once_per_object
def _dialect_of(vocabulary: Vocabulary, format: Format) -> str | None:
    # A vocabulary may keep the bare spellings beside those with a suffix; the longer are used.
    return format.dialect_in(sorted(vocabulary.controls, key=len, reverse=True))
