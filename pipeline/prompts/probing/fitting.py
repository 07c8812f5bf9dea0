"""Rewrites a conversation so that a template with certain habits shows all of it."""

import hashlib
import re
from collections.abc import Callable, Iterator

from unspool.events import RequestError
from unspool.prompts.history import (
    arguments_as_object,
    arguments_as_text,
    calls_of,
    joined,
    one_call_a_message,
)
from unspool.prompts.probing.habits import Habits
from unspool.prompts.probing.reasoning_places import INLINE, all_as_parts, with_reasoning
from unspool.prompts.probing.tool_places import completed, with_tools
from unspool.requests.chat_request import Json
from unspool.requests.conversation import answered_id


def fit(messages: list[Json], tools: list[Json] | None, habits: Habits) -> Json:
    """The variables that hold the messages and the tools. It may change `messages` in place."""
    if not habits.shows_a_chat:
        return {"messages": messages, "tools": tools}
    if any(map(calls_of, messages)):
        messages = _fit_calls(messages, habits)
    if any(message["role"] == "tool" for message in messages) and not habits.shows_results:
        messages = [_as_user(m) if m["role"] == "tool" else m for m in messages]
    if any(m["role"] == "system" for m in messages[1:]) and not habits.many_systems:
        messages = _one_system(messages)
    variables = habits.no_tools
    if tools:
        tools = [completed(tool, habits.needed_tool_fields) for tool in tools]
        messages, variables = with_tools(messages, tools, habits.tools_place)
    messages = _fit_system(messages, habits)
    if habits.roles_alternate:
        messages = _alternating(messages)
    if any(message.get("reasoning") for message in messages):
        messages = list(_fit_reasoning(messages, habits))
    return variables | {"messages": all_as_parts(messages) if habits.wants_parts else messages}


def _fit_calls(messages: list[Json], habits: Habits) -> list[Json]:
    if not habits.shows_calls:
        raise RequestError("messages", "has tool_calls, which this chat template never shows")
    for message in messages:
        for call in calls_of(message):
            _fit_arguments(call["function"], habits)
    if habits.results_need_names:
        _name_results(messages)
    if habits.short_ids:
        _shorten_ids(messages)
    if any(calls_of(m) and m["content"] for m in messages) and habits.preamble_place != "beside":
        messages = list(_move_preambles(messages, habits.preamble_place))
    return one_call_a_message(messages) if habits.one_call_a_message else messages


def _fit_arguments(function: Json, habits: Habits) -> None:
    arguments = function.get("arguments")
    as_text = habits.takes_text and (isinstance(arguments, str) or not habits.takes_objects)
    convert: Callable[..., str | Json] = arguments_as_text if as_text else arguments_as_object
    function["arguments"] = convert(arguments)


def _name_results(messages: list[Json]) -> None:
    """A result is from the call with its id, or else from the first that has no result yet."""
    waiting: list[Json] = []
    for message in messages:
        if message["role"] == "assistant":
            waiting = list(calls_of(message))
        elif message["role"] == "tool" and waiting:
            call = next((c for c in waiting if c.get("id") == answered_id(message)), waiting[0])
            waiting.remove(call)
            message.setdefault("name", call["function"]["name"])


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


def _move_preambles(messages: list[Json], place: str) -> Iterator[Json]:
    """For templates that show no text beside a call."""
    note = ""
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        if note:
            message, note = message | {"content": joined(note, message["content"])}, ""
        elif calls_of(message) and isinstance(text := message["content"], str) and text:
            message = message | {"content": ""}
            if place == "reasoning":
                message["reasoning"] = joined(message.get("reasoning", ""), text, "\n")
            elif place == "result" and following and following["role"] == "tool":
                note = f"(With this call, the assistant said: {text})"
            else:
                yield {"role": "assistant", "content": text}
        yield message


def _as_user(result: Json) -> Json:
    return {"role": "user", "content": joined("The tool returned:", result["content"], "\n")}


def _one_system(messages: list[Json]) -> list[Json]:
    first, *others = (message for message in messages if message["role"] == "system")
    for other in others:
        first = first | {"content": joined(first["content"], other["content"])}
    return [first, *(message for message in messages if message["role"] != "system")]


def _fit_system(messages: list[Json], habits: Habits) -> list[Json]:
    if not any(message["role"] == "system" for message in messages):
        return messages
    role = habits.system_role
    if role and (messages[-1]["role"] == "user" or not habits.system_needs_user_last):
        return [m | {"role": role} if m["role"] == "system" else m for m in messages]
    system, *rest = _one_system(messages)
    users = [i for i, message in enumerate(rest) if message["role"] == "user"]
    if not users:
        return [system | {"role": "user"}, *rest]
    at = users[-1 if role else 0]
    rest[at] = rest[at] | {"content": joined(system["content"], rest[at]["content"])}
    return rest


def _alternating(messages: list[Json]) -> list[Json]:
    """Neighbours of one role become one message."""
    merged: list[Json] = []
    for message in messages:
        repeats = merged and merged[-1]["role"] == message["role"] in ("user", "assistant")
        if repeats and not calls_of(merged[-1]) and not calls_of(message):
            before = merged.pop()
            texts = (key for key in ("content", "reasoning") if before.get(key))
            message = message | {key: joined(before[key], message.get(key, "")) for key in texts}
        merged.append(message)
    return merged


def _fit_reasoning(messages: list[Json], habits: Habits) -> Iterator[Json]:
    last_user = max((i for i, m in enumerate(messages) if m["role"] == "user"), default=-1)
    for i, message in enumerate(messages):
        if message["role"] == "assistant":
            has_calls = calls_of(message)
            place = habits.reasoning_beside_calls if has_calls else habits.reasoning_beside_text
            # As other templates do by themselves, keep only the current turn's in the content.
            if place != INLINE or i > last_user:
                message = with_reasoning(message, message.get("reasoning", ""), place)
        yield message
