"""Rewrites the calls and results of a conversation as a template wants them.

One that expects past calls in a message's text is given them as the model wrote them.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from unspool.events import RequestError, ToolCall, UsageError
from unspool.prompts.history import (
    arguments_as_object,
    arguments_as_text,
    calls_of,
    joined,
    one_call_a_message,
)
from unspool.prompts.jinja import written_tokens
from unspool.prompts.own_text import concatenated, own
from unspool.prompts.probing.habits import Habits
from unspool.prompts.prompt import CallWriter
from unspool.requests.chat_request import Json
from unspool.requests.conversation import answered_id
from unspool.tokenizers.tokenizer import any_control


def fit_calls(messages: list[Json], habits: Habits, write: CallWriter | None) -> list[Json]:
    if not habits.shows_calls:
        return [_calls_in_content(m, write) if calls_of(m) else m for m in messages]
    calls = [call for message in messages for call in calls_of(message)]
    for call in calls:
        _fit_arguments(call["function"], habits)
    if len({call.get("id") for call in calls} - {None}) < len(calls) and habits.unique_ids:
        _renumber(messages, calls)
    if habits.results_need_names:
        for result, call in _answered_calls(messages):
            result.setdefault("name", call["function"]["name"])
    if habits.short_ids:
        _shorten_ids(messages)
    if any(calls_of(m) and m["content"] for m in messages) and habits.preamble_place != "beside":
        messages = list(_move_preambles(messages, habits))
    return one_call_a_message(messages) if habits.one_call_a_message else messages


def _calls_in_content(message: Json, write: CallWriter | None) -> Json:
    """A template that never shows calls expects them in the text, as the model wrote them."""
    if write is None:
        raise RequestError("messages", "has tool_calls, which this chat template never shows")
    calls = [
        ToolCall(call.get("id") or "", call["function"]["name"], _as_json(call["function"]))
        for call in message.pop("tool_calls")
    ]
    try:
        text = written_calls(calls, write)
    except UsageError as error:
        raise RequestError("messages", f"has a call that cannot be shown: {error}") from None
    return message | {"content": joined(message["content"], text, "")}


def _as_json(function: Json) -> str:
    return arguments_as_text(arguments_as_object(function.get("arguments")))


def _fit_arguments(function: Json, habits: Habits) -> None:
    arguments = function.get("arguments")
    as_text = habits.takes_text and (isinstance(arguments, str) or not habits.takes_objects)
    convert: Callable[..., str | Json] = arguments_as_text if as_text else arguments_as_object
    function["arguments"] = convert(arguments)


def _answered_calls(messages: list[Json]) -> Iterator[tuple[Json, Json]]:
    """Each result with its call: the one with its id, or else the first that has no result yet."""
    waiting: list[Json] = []
    for message in messages:
        if message["role"] == "assistant":
            waiting = list(calls_of(message))
        elif message["role"] == "tool" and waiting:
            ids = [call.get("id") for call in waiting]
            id = answered_id(message)
            yield message, waiting.pop(ids.index(id) if id in ids else 0)


def _renumber(messages: list[Json], calls: list[Json]) -> None:
    pairs = list(_answered_calls(messages))
    for number, call in enumerate(calls):
        call["id"] = f"call{number:05}"
    for result, call in pairs:
        result["tool_call_id"] = call["id"]


def _shorten_ids(messages: list[Json]) -> None:
    for message in messages:
        for call in calls_of(message):
            call["id"] = _short_id(call.get("id"))
        if message["role"] == "tool":
            message["tool_call_id"] = _short_id(answered_id(message))


def _short_id(id: str | None) -> str:
    if id is not None and re.fullmatch("[A-Za-z0-9]{9}", id):
        return id
    return hashlib.sha256(ascii(id).encode()).hexdigest()[:9]


def _move_preambles(messages: list[Json], habits: Habits) -> Iterator[Json]:
    """For templates that show no text beside a call."""
    place, note = habits.preamble_place, ""
    outside_calls = (i for i, m in enumerate(messages) if m["role"] != "tool" and not calls_of(m))
    turn_start = max(outside_calls, default=0)
    for i, (message, following) in enumerate(zip_longest(messages, messages[1:])):
        if note:
            message, note = message | {"content": joined(note, message["content"])}, ""
        elif calls_of(message) and isinstance(text := message["content"], str) and text:
            message = message | {"content": ""}
            if place == "reasoning" and (i > turn_start or habits.keeps_old_reasoning):
                message["reasoning"] = joined(message.get("reasoning", ""), text, "\n")
            elif place == "result" and following and following["role"] == "tool":
                note = f"(With this call, the assistant said: {text})"
            else:
                yield {"role": "assistant", "content": text}
        yield message


def written_calls(calls: Sequence[ToolCall], write: CallWriter) -> str:
    """The format's markers are the prompt's own. Those that a call quotes stay text."""
    blank = write([_blank(call) for call in calls])
    markers = sorted(written_tokens([blank], ()), key=len, reverse=True)
    stand_ins = {marker: f"x{secrets.token_hex(16)}" for marker in markers}
    originals = {stand_in: marker for marker, stand_in in stand_ins.items()}
    hidden = [
        ToolCall(*(_replaced(text, stand_ins) for text in (call.id, call.name, call.arguments)))
        for call in calls
    ]
    pattern = any_control(markers)
    parts = pattern.split(write(hidden))
    if parts[1::2] != pattern.findall(blank):
        return write(calls)  # a call spells a marker in some other way, so none is trusted
    return concatenated(own(p) if i % 2 else _replaced(p, originals) for i, p in enumerate(parts))


def _blank(call: ToolCall) -> ToolCall:
    """A call of the same shape, with none of the caller's text."""
    values = json.loads(call.arguments, strict=False).values()
    arguments = {f"k{i}": "v" if isinstance(value, str) else 0 for i, value in enumerate(values)}
    return ToolCall(call.id and "id", "f", json.dumps(arguments))


def _replaced(text: str, replacements: dict[str, str]) -> str:
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text
