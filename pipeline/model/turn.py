"""The request side: a prompt, a grammar and a pipeline from one reading of a request."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from unspool.events import RequestError, UsageError
from unspool.formats import Format
from unspool.formats.parts.sides import Opening
from unspool.grammars.grammar_request import GrammarRequest, needs_grammar
from unspool.grammars.kept import StructuralTag
from unspool.model.loading import Model, ModelSource, load
from unspool.model.stock_stages import Origin, stock_pipeline
from unspool.model.stream_setup import Setup
from unspool.prompts.model_files import TemplateSource
from unspool.prompts.prompt import Prompt
from unspool.requests.chat_body import read_request
from unspool.requests.chat_request import ChatRequest, Json, OutputRules, to_json
from unspool.runtime.compose import Pipeline
from unspool.stages.calls.outbox import CallMode
from unspool.stages.ids import random_id
from unspool.stages.limits import DEFAULT_LIMITS, Limits

_speaks_of_reasoning = re.compile("think|thought|reason", re.IGNORECASE).search


@dataclass(frozen=True)
class Turn:
    """All that a server needs to answer one request."""

    prompt: Prompt
    grammar: StructuralTag | None
    """A structural tag for xgrammar with its `gbnf`, or None if nothing needs constraining."""
    pipeline: Pipeline
    markers: frozenset[str]
    """The format's control tokens, for an engine that must be told which to keep."""
    request: ChatRequest = field(default_factory=ChatRequest, repr=False)
    after_reasoning: bool = False
    """With `request`, what it takes to go on with the turn."""

    @property
    def setup(self) -> Setup:
        origin = self.pipeline.origin
        if not (isinstance(origin, Origin) and isinstance(origin.setup, Setup)):
            raise UsageError("this turn has lost its model, as in a pickle: prepare it again")
        return origin.setup

    @property
    def engine_settings(self) -> Json:
        """Sampling settings without which an engine's text does not have the markers intact."""
        return {"skip_special_tokens": False, "spaces_between_special_tokens": False}


def prepare(
    request: Mapping[str, Any],
    model: ModelSource,
    *,
    tokenizer: Any = None,
    template: TemplateSource | None = None,
    image_prompts: Sequence[str] | None = None,
    constrain: bool = True,
    after_reasoning: bool = False,
    calls: CallMode = "incremental",
    new_id: Callable[[], str] = random_id,
    limits: Limits = DEFAULT_LIMITS,
    validate: bool = False,
) -> Turn:
    """Read an OpenAI chat body, and give its prompt, its grammar and its pipeline.

    With `constrain=False`, for an engine that takes no grammar, what only a grammar can
    enforce is refused, and calls of strict tools are validated after the fact.
    Other arguments are those of `render`, `structural_tag` and `pipeline_for`.
    """
    loaded = load(model, tokenizer=tokenizer, template=template).with_files
    return prepare_turn(
        read_request(request),
        loaded,
        image_prompts=image_prompts,
        constrain=constrain,
        after_reasoning=after_reasoning,
        calls=calls,
        new_id=new_id,
        limits=limits,
        validate=validate,
    )


def prepare_turn(
    request: ChatRequest,
    model: Model,
    *,
    constrain: bool,
    after_reasoning: bool,
    image_prompts: Sequence[str] | None = None,
    **settings: Any,
) -> Turn:
    """`prepare`, for a server that has loaded its model. `settings` are fields of `Setup`."""
    prompt = model.render(request, image_prompts=image_prompts)
    # The prompt has the last word, since a template need not do as it was asked.
    model, opening = model.read_turn(request, prompt)
    grammar = None
    if constrain:
        grammar = grammar_for(request, model, opening, after_reasoning)
    else:
        _refuse_constraints(request)
        settings["validate_strict"] = any(f.get("strict") for f in request.callable_functions)
    settings["taken_ids"] = request.call_ids
    setup = Setup(model, opening, constrained=grammar is not None, **settings).under(request)
    markers = model.spoken.table.tokens
    return Turn(prompt, grammar, stock_pipeline(setup), markers, request, after_reasoning)


def render(
    request: Mapping[str, Any],
    model: ModelSource,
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
    loaded = load(model, tokenizer=tokenizer, template=template).with_files
    return loaded.render(read_request(request), add_generation_prompt, image_prompts)


def structural_tag(
    request: Mapping[str, Any],
    model: ModelSource,
    *,
    after_reasoning: bool = False,
    tokenizer: Any = None,
    template: TemplateSource | None = None,
) -> StructuralTag | None:
    """A grammar for xgrammar, or None if nothing needs constraining.

    Args:
        after_reasoning: The engine applies the grammar only once reasoning has ended.
        tokenizer: Shows how the markers are spelled, where checkpoints differ.
        template: The chat template, to learn the format from.
    """
    loaded, chat = load(model, tokenizer=tokenizer, template=template), read_request(request)
    return grammar_for(chat, loaded, loaded.opening(chat), after_reasoning)


def grammar_for(
    request: OutputRules, model: Model, opening: Opening, after_reasoning: bool = False
) -> StructuralTag | None:
    """`structural_tag`, for a caller who knows what the prompt left open."""
    if not needs_grammar(request):
        return None
    if isinstance(request, ChatRequest) and not request.add_generation_prompt:
        _check_start(request, model.format, opening)
        after_reasoning = after_reasoning and opening == "reasoning"
    return grammar_from(request, model, opening, after_reasoning)


def grammar_from(
    request: OutputRules, model: Model, opening: str, after_reasoning: bool = False
) -> StructuralTag:
    """The grammar from a place in the turn to its end, whether or not the request needs one."""
    format, dialect = model.format, model.dialect
    if dialect is None and format.dialects is not None:
        dialect = format.dialects.usual(model.name)
    may_reason = not isinstance(request, ChatRequest) or _may_reason(request, model)
    wanted = GrammarRequest(request, opening, after_reasoning, dialect, may_reason)
    return format.structural_tag(wanted)


def _may_reason(request: ChatRequest, model: Model) -> bool:
    """Whether the request or the chat template gives a sign that the model reasons.

    One that never does would take the opening marker as its way round the grammar, write its prose
    there, and perhaps never close it.
    """
    template, markers = model.files.template, model.spoken.reasoning_markers
    if request.thinking or template is None or markers is None:
        return True
    opener = markers[0]
    is_in_template = opener in template.source or _speaks_of_reasoning(template.source)
    return bool(is_in_template) or opener.encode() in to_json(request.messages)


def _check_start(request: ChatRequest, format: Format, opening: Opening) -> None:
    """Refuse a grammar that cannot begin where a prompt with no generation prompt ends."""
    if request.continues is None:
        problem = "cannot be false where tool_choice, tools or response_format need a grammar"
        raise RequestError("add_generation_prompt", problem)
    if opening != request.continues:
        problem = f"cannot have a grammar: {format.name} has none from within {request.continues}"
        raise RequestError("continue_final_message", problem)
    if opening != "content":
        return
    if request.response_format != "text":
        problem = 'must have the type "text" where continue_final_message has begun the answer'
        raise RequestError("response_format", problem)
    if request.tool_choice.forces_a_call and format.calls and not format.calls.entries():
        problem = f"cannot require a call with continue_final_message: {format.name} has none"
        raise RequestError("tool_choice", f"{problem} after text")


def _refuse_constraints(request: OutputRules) -> None:
    """The pipeline can withhold calls, but only a grammar can make the model write something."""
    reason = "this engine takes no grammar"
    if request.tool_choice.forces_a_call or request.tool_choice.names is not None:
        raise RequestError("tool_choice", f'must be "auto" or "none", since {reason}')
    if request.response_format != "text":
        raise RequestError("response_format", f'must have the type "text", since {reason}')
