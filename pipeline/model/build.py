"""Builds the stock pipeline for a model, or the settings to assemble one by hand."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from unspool.model.loading import ModelSource, load
from unspool.model.stock_stages import Settings, stock_pipeline, stock_settings
from unspool.model.stream_setup import read_setup
from unspool.prompts.model_files import TemplateSource
from unspool.runtime.compose import Pipeline
from unspool.stages.calls.outbox import CallMode
from unspool.stages.ids import random_id
from unspool.stages.limits import DEFAULT_LIMITS, Limits


def pipeline_for(
    model: ModelSource,
    *,
    tools: Sequence[Mapping[str, Any]] | None = None,
    tool_choice: str | dict[str, Any] | None = "auto",
    thinking: bool | None = None,
    prompt: str | Sequence[int] | None = None,
    calls: CallMode = "incremental",
    tokenizer: Any = None,
    template: TemplateSource | None = None,
    constrained: bool = False,
    new_id: Callable[[], str] = random_id,
    limits: Limits = DEFAULT_LIMITS,
    validate: bool = False,
) -> Pipeline:
    """The five stock stages, set up for one model and one request.

    Args:
        model: A `Model`, or a name for `load`.
        tools: OpenAI tools. They type untyped values, and a call to any other is aborted.
        tool_choice: OpenAI's. A call that it excludes is not delivered.
        thinking: The request's switch; None is the model's default.
        prompt: The prompt or its tail, as text or ids. Where given, it decides the starting state.
        calls: When a call leaves: "incremental", "complete" or "together".
        tokenizer: Detokenizes ids, and tells control tokens from text that looks like them.
        template: The chat template (Jinja text, its file or a folder), to learn the format from.
        constrained: A grammar shaped the output, so markers count by spelling.
        new_id: Makes an id for a call that has none of its own.
        limits: What one call may hold.
        validate: Abort calls that do not fit their tools' schemas. Needs the extra [validate].
    """
    setup = read_setup(
        load(model, tokenizer=tokenizer, template=template),
        tools=tools,
        tool_choice=tool_choice,
        thinking=thinking,
        prompt=prompt,
        calls=calls,
        constrained=constrained,
        new_id=new_id,
        limits=limits,
        validate=validate,
    )
    return stock_pipeline(setup)


class _Options(TypedDict, total=False):
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | dict[str, Any] | None
    thinking: bool | None
    prompt: str | Sequence[int] | None
    calls: CallMode
    constrained: bool
    new_id: Callable[[], str]
    limits: Limits


def settings_for(
    model: ModelSource,
    *,
    tokenizer: Any = None,
    template: TemplateSource | None = None,
    **options: Unpack[_Options],
) -> Settings:
    """The keywords that `pipeline_for` gives the stock stages, from the same arguments."""
    if unknown := options.keys() - _Options.__optional_keys__:
        raise TypeError(f"settings_for() got an unexpected keyword argument {min(unknown)!r}")
    loaded = load(model, tokenizer=tokenizer, template=template)
    return stock_settings(read_setup(loaded, **options))
