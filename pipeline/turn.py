"""The request side: a prompt, a grammar and a pipeline from one reading of a request."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from unspool.build import dialect_of, pipeline_for, read_prompt
from unspool.events import RequestError, UsageError
from unspool.formats import Format, format_for
from unspool.grammars.grammar_request import GrammarRequest, needs_grammar
from unspool.prompts.prompt import Prompt, Template
from unspool.prompts.templates import TemplateSource, find_template
from unspool.requests.chat_body import read_request
from unspool.requests.chat_request import ChatRequest, Json
from unspool.runtime.compose import Pipeline
from unspool.stages.calls.outbox import CallMode
from unspool.stages.ids import random_id
from unspool.stages.limits import DEFAULT_LIMITS, Limits
from unspool.syntax.sides import Opening
from unspool.tokenizers.adapt import vocabulary_of


@dataclass(frozen=True)
class Turn:
    """All that a server needs to answer one request."""

    prompt: Prompt
    grammar: Json | None
    """A structural tag for xgrammar, or None if nothing needs constraining."""
    pipeline: Pipeline
    markers: frozenset[str]
    """The format's control tokens, for an engine that must be told which to keep."""

    @property
    def engine_settings(self) -> Json:
        """Sampling settings without which an engine's text does not have the markers intact."""
        return {"skip_special_tokens": False, "spaces_between_special_tokens": False}


def prepare(
    request: Mapping[str, Any] | ChatRequest,
    model: str | Format,
    *,
    tokenizer: Any = None,
    template: TemplateSource | Template | None = None,
    image_prompts: Sequence[str] | None = None,
    constrain: bool = True,
    after_reasoning: bool = False,
    calls: CallMode = "incremental",
    new_id: Callable[[], str] = random_id,
    limits: Limits = DEFAULT_LIMITS,
) -> Turn:
    """Read an OpenAI chat body, and give its prompt, its grammar and its pipeline.

    With `constrain=False`, for an engine that takes no grammar, what only a grammar can
    enforce is refused. Other arguments are those of `render`, `structural_tag` and `pipeline_for`.
    """
    format = format_for(model)
    chat = request if isinstance(request, ChatRequest) else read_request(request)
    prompt = _render(chat, model, tokenizer, template, True, image_prompts)
    # The prompt has the last word, since a template need not do as it was asked.
    opening, dialect = read_prompt(prompt.own_text, format, _dialect(format, tokenizer), None)
    grammar = None
    if constrain:
        grammar = _grammar(chat, model, opening, dialect, after_reasoning)
    else:
        _refuse_constraints(chat, "this engine takes no grammar")
    mode, names = chat.tool_choice
    allowed = {"type": "allowed_tools", "tools": [{"name": name} for name in names or ()]}
    if mode == "named" or not chat.parallel_tool_calls:
        limits = replace(limits, calls=1)
    pipeline = pipeline_for(
        model,
        tools=[*chat.tools, *chat.dynamic_tools],
        tool_choice=mode if names is None else allowed,
        prompt=prompt.own_text,
        calls=calls,
        tokenizer=tokenizer,
        constrained=grammar is not None,
        new_id=new_id,
        limits=limits,
    )
    return Turn(prompt, grammar, pipeline, format.in_dialect(dialect).table.tokens)


def render(
    request: Mapping[str, Any],
    model: str | Format,
    *,
    template: TemplateSource | None = None,
    add_generation_prompt: bool = True,
    image_prompts: Sequence[str] | None = None,
    tokenizer: Any = None,
) -> Prompt:
    """The prompt for an OpenAI chat body.

    Args:
        template: Jinja text, its file, or a model's folder. Without it, the template comes from
            `tokenizer`, or else from `model`'s folder or hub repository.
        image_prompts: For Kimi K3, the text that stands for each image.
    """
    chat = read_request(request)
    return _render(chat, model, tokenizer, template, add_generation_prompt, image_prompts)


def structural_tag(
    request: Mapping[str, Any],
    model: str | Format,
    *,
    after_reasoning: bool = False,
    tokenizer: Any = None,
) -> Json | None:
    """A grammar for xgrammar, or None if nothing needs constraining.

    Args:
        after_reasoning: The engine applies the grammar only once reasoning has ended.
        tokenizer: Shows how the markers are spelled, where checkpoints differ.
    """
    format, chat = format_for(model), read_request(request)
    opening = format.start.opening(thinking_of(chat, format))
    return _grammar(chat, model, opening, _dialect(format, tokenizer), after_reasoning)


def thinking_of(request: ChatRequest, format: Format) -> bool | None:
    return request.thinking if format.prompt is None else format.prompt.thinking(request)


def template_for(
    model: str | Format, tokenizer: Any, template: TemplateSource | Template | None
) -> Template | None:
    """The chat template, if the model's prompt comes from one."""
    format = format_for(model)
    if format.prompt is None:
        raise UsageError(f"the format {format.name} has no prompt: unspool only parses its output")
    if isinstance(template, Template):
        return template
    if not format.prompt.needs_template:
        if template is not None:
            raise UsageError(f"the format {format.name} has a renderer of its own, and no template")
        return None
    named = model if isinstance(model, str) and model != format.name else None
    return find_template(template, tokenizer, named)


def _render(
    request: ChatRequest,
    model: str | Format,
    tokenizer: Any,
    template: TemplateSource | Template | None,
    add_generation_prompt: bool,
    image_prompts: Sequence[str] | None,
) -> Prompt:
    found, renderer = template_for(model, tokenizer, template), format_for(model).prompt
    assert renderer is not None
    return renderer.render(request, found, add_generation_prompt, image_prompts)


def _dialect(format: Format, tokenizer: Any) -> str | None:
    return None if tokenizer is None else dialect_of(vocabulary_of(tokenizer), format)


def _grammar(
    request: ChatRequest,
    model: str | Format,
    opening: Opening,
    dialect: str | None,
    after_reasoning: bool,
) -> Json | None:
    format = format_for(model)
    if not needs_grammar(request):
        return None
    if dialect is None and format.dialects is not None:
        dialect = format.dialects.usual(model if isinstance(model, str) else format.name)
    return format.structural_tag(GrammarRequest(request, opening, after_reasoning, dialect))


def _refuse_constraints(request: ChatRequest, reason: str) -> None:
    """The pipeline can withhold calls, but only a grammar can make the model write something."""
    mode, names = request.tool_choice
    if mode in ("required", "named") or names is not None:
        raise RequestError("tool_choice", f'must be "auto" or "none", since {reason}')
    if request.response_format != "text":
        raise RequestError("response_format", f'must have the type "text", since {reason}')
    if any(function.get("strict") for function in request.callable_functions):
        raise RequestError("tools", f"must not be strict, since {reason}")
