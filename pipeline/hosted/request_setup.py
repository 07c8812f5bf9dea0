"""The `Setup` for a request to a provider. It is the provider who judges a request, and not we."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final

from msgspec.structs import replace

from unspool.events import RequestError, UsageError
from unspool.formats.parts.format import Format
from unspool.formats.parts.think_tags import think_tags
from unspool.formats.registry import format_by_id, misspelt_format, named_format
from unspool.hosted.leading_tags import PROMPTED_TAGS
from unspool.identity_cache import once_per_object
from unspool.model.loading import Model, ModelSource, load
from unspool.model.stream_setup import Setup
from unspool.requests.chat_request import Tool, ToolChoice
from unspool.requests.tools import copy_tools, read_choice

_UNKNOWN: Final = Format("unknown")
"""It has no markers, so only what any provider may write is read."""
_LONGEST_ID: Final = 256
_ALIASES: Final = {r"deepseek-(chat|reasoner)(:\w+)?$": "deepseek"}
"""Ids that stand for a maker's latest model, and the format of that."""


def hosted_setup(
    model: ModelSource | None, tools: Any = None, tool_choice: Any = None, messages: Any = None
) -> Setup:
    """From a request's fields, whatever they hold. A string is only an id: nothing is opened."""
    chosen, offered = hosted_model(model), _readable_tools(tools)
    if not offered:
        # What looks like a call is then the answer, which the caller may parse for itself.
        chosen = replace(chosen, format=_without_calls(chosen.format))
    choice = ToolChoice("auto")
    with suppress(RequestError):
        choice = read_choice(tool_choice or None)
    tags = answer_tags(chosen.name, messages)
    return Setup(chosen, "turn", offered or None, choice, answer_tags=tags)


def answer_tags(id: str, messages: Any = None) -> frozenset[str]:
    """The tags that a prompt asks for. Claude writes them as text, and its API never does."""
    prompts = list(_prompts(messages))
    asked = frozenset(tag for tag in PROMPTED_TAGS if any(tag in text for text in prompts))
    return PROMPTED_TAGS if "claude" in id.lower() else asked


def _prompts(messages: Any) -> Iterator[str]:
    for message in messages if isinstance(messages, list) else ():
        if isinstance(message, dict) and message.get("role") in ("system", "developer", "user"):
            content = message.get("content")
            for part in content if isinstance(content, list) else [content]:
                text = part.get("text") if isinstance(part, dict) else part
                if isinstance(text, str):
                    yield text


def named_model(model: ModelSource) -> Model:
    """For a name that the user gave, which `load` may read. Only an unknown id is forgiven."""
    try:
        return load(model)
    except UsageError:
        if not isinstance(model, str) or _is_path(model) or misspelt_format(model):
            raise
        return hosted_model(model)


def local_model(model: ModelSource) -> Model:
    """For a name that the user gave: a file or a folder is read, and an id causes no download."""
    return load(model) if isinstance(model, str) and _is_path(model) else hosted_model(model)


def _is_path(name: str) -> bool:
    return name.startswith((".", "/", "~")) or name.endswith(".json") or os.path.exists(name)


def hosted_model(model: ModelSource | None) -> Model:
    if isinstance(model, Model | Format | os.PathLike):
        return load(model)
    name = model[-_LONGEST_ID:] if isinstance(model, str) else ""
    return replace(_model_of(_format_of(name)), name=name or _UNKNOWN.name)


def with_reasoning(model: Model) -> Model:
    """For a caller who says that it reasons. With no markers of its own, it gets the usual ones."""
    if model.format.reasoning_markers is not None:
        return model
    return replace(model, format=_with_think_tags(model.format))


@once_per_object
def _with_think_tags(format: Format) -> Format:
    return format.replace(channels=think_tags(), prompt=None)


def _format_of(id: str) -> Format:
    id = next((name for alias, name in _ALIASES.items() if re.search(alias, id.lower())), id)
    named = None if id.lower().endswith(".json") else named_format(id)  # that would be a file
    found = named or format_by_id(id)
    return found if isinstance(found, Format) else _UNKNOWN


@once_per_object
def _model_of(format: Format) -> Model:
    return load(format)


@once_per_object
def _without_calls(format: Format) -> Format:
    return format if format.calls is None else format.replace(calls=None, prompt=None)


def _readable_tools(tools: Any) -> tuple[Tool, ...]:
    readable: list[Tool] = []
    for tool in tools if isinstance(tools, list | tuple) else ():
        with suppress(RequestError):
            readable += copy_tools([tool])
    return tuple(readable)
