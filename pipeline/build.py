"""Builds the stock pipeline for a model."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, get_args

from unspool.events import UsageError
from unspool.formats.registry import format_for, is_shadow
from unspool.requests.tools import copy_tools, read_choice, read_tools, toolbox_for
from unspool.runtime.compose import Pipeline, token_ids, with_setup
from unspool.runtime.stream_setup import Setup
from unspool.stages import assign_ids, drain_calls, route_channels, scan, split_reasoning
from unspool.stages.calls.outbox import CallMode
from unspool.stages.ids import random_id
from unspool.stages.lexing.vocabulary import Controls, Vocabulary
from unspool.stages.limits import DEFAULT_LIMITS, Limits
from unspool.syntax.format import Format
from unspool.syntax.sides import Opening, start_mode
from unspool.tokenizers.adapt import once_per_object, vocabulary_of

CALL_MODES = get_args(CallMode)


def pipeline_for(
    model: str | Format,
    *,
    tools: Sequence[Mapping[str, Any]] | None = None,
    tool_choice: str | dict[str, Any] | None = "auto",
    thinking: bool | None = None,
    prompt: str | Sequence[int] | None = None,
    calls: CallMode = "incremental",
    tokenizer: Any = None,
    constrained: bool = False,
    new_id: Callable[[], str] = random_id,
    limits: Limits = DEFAULT_LIMITS,
) -> Pipeline:
    """The five stock stages, set up for one model and one request.

    Args:
        model: A model id or path, a format's name, or a `Format`.
        tools: OpenAI tools. They type untyped values, and show which calls were not offered.
        tool_choice: OpenAI's. With "none", a call becomes a diagnostic.
        thinking: The request's switch; None is the model's default.
        prompt: The prompt or its tail, as text or ids. Where given, it decides the starting state.
        calls: When a call leaves: "incremental", "complete" or "together".
        tokenizer: Detokenizes ids, and tells control tokens from text that looks like them.
        constrained: A grammar shaped the output, so markers count by spelling.
        new_id: Makes an id for a call that has none of its own.
        limits: What one call may hold.
    """
    format = format_for(model)
    if calls not in CALL_MODES:
        raise UsageError(f"calls must be one of {', '.join(CALL_MODES)}, not {calls!r}")
    if thinking not in (None, True, False):
        raise UsageError(f"thinking must be True, False or None, not {thinking!r}")
    if not isinstance(limits, Limits):
        raise UsageError(f"limits must be an unspool.Limits, not {type(limits).__name__}")
    vocabulary = None if tokenizer is None else vocabulary_of(tokenizer)
    dialect = None if vocabulary is None else dialect_of(vocabulary, format)
    if prompt is None:
        opening = format.start.opening(None if thinking is None else bool(thinking))
    else:
        opening, dialect = read_prompt(prompt, format, dialect, vocabulary)
    setup = Setup(
        format.name,
        model if isinstance(model, str) else format.name,
        opening,
        dialect,
        None if tools is None else [tool.given for tool in copy_tools(tools)],
        tool_choice or "auto",
        calls,
        constrained,
        limits,
        is_shadow(format),
    )
    return assemble(format, setup, vocabulary, new_id)


def assemble(
    format: Format, setup: Setup, vocabulary: Vocabulary | None, new_id: Callable[[], str]
) -> Pipeline:
    format = format.in_dialect(setup.dialect)
    table, limits = format.table, setup.limits
    start = start_mode(setup.opening)
    if start not in table.modes:
        raise UsageError(f"the output of {format.name} cannot start inside {setup.opening}")
    controls = None if vocabulary is None else _controls(vocabulary, table, setup.constrained)
    declared = None if setup.tools is None else read_tools(setup.tools, "tools")
    tools = toolbox_for(declared, read_choice(setup.tool_choice))
    return with_setup(
        setup,
        partial(
            scan,
            table=table,
            start=start,
            controls=controls,
            limits=limits,
            constrained=setup.constrained,
        ),
        split_reasoning,
        route_channels,
        partial(drain_calls, reader=format.reader, tools=tools, mode=setup.calls, limits=limits),
        partial(assign_ids, new_id=new_id, report_repeats=not setup.constrained),
    )


_controls = once_per_object(Controls)


@once_per_object
def dialect_of(vocabulary: Vocabulary, format: Format) -> str | None:
    # A vocabulary may keep the bare spellings beside those with a suffix; the longer are used.
    return format.dialect_in(sorted(vocabulary.controls, key=len, reverse=True))


def read_prompt(
    prompt: str | Sequence[int], format: Format, dialect: str | None, vocabulary: Vocabulary | None
) -> tuple[Opening, str | None]:
    """Look at as little of the prompt's end as shows what it leaves open."""
    size = 64 if isinstance(prompt, str) else 4
    while True:
        tail = _tail(prompt, size, vocabulary)
        found = dialect
        if found is None:
            found = format.dialect_in([tail])
        opening = format.in_dialect(found).opening_of(tail)
        if opening is not None or size >= len(prompt):
            return opening or "turn", found
        size *= 8


def _tail(prompt: str | Sequence[int], size: int, vocabulary: Vocabulary | None) -> str:
    if isinstance(prompt, str):
        return prompt[-size:]
    sliceable = hasattr(prompt, "__getitem__") and not isinstance(prompt, Mapping)
    ids = token_ids(prompt[-size:] if sliceable else None, "prompt")
    if vocabulary is None:
        raise UsageError("a prompt given as token ids needs tokenizer=")
    return b"".join(map(vocabulary.piece, ids)).decode(errors="replace")
