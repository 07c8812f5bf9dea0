"""Rewrites a conversation so that a template with certain habits shows all of it."""

from collections.abc import Iterator
from itertools import pairwise

from unspool.prompts.history import calls_of, joined
from unspool.prompts.probing.call_fitting import fit_calls
from unspool.prompts.probing.habits import Habits
from unspool.prompts.probing.places import (
    INLINE,
    all_as_parts,
    as_parts,
    completed,
    with_reasoning,
    with_tools,
)
from unspool.prompts.prompt import CallWriter
from unspool.requests.chat_request import Json


def fit(
    messages: list[Json], tools: list[Json] | None, habits: Habits, write_calls: CallWriter | None
) -> Json:
    """The variables that hold the messages and the tools. It may change `messages` in place."""
    if not habits.shows_a_chat:
        return {"messages": messages, "tools": tools}
    if any(map(calls_of, messages)):
        messages = fit_calls(messages, habits, write_calls)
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
    if any(map(_interrupts, messages, messages[1:])) and not habits.user_may_follow_result:
        messages = list(_with_turns_closed(messages))
    if any(message.get("reasoning") for message in messages):
        messages = list(_fit_reasoning(messages, habits))
    for message in messages:
        if calls_of(message) and not message["content"]:
            message["content"] = habits.no_text
        elif message["role"] == "tool" and habits.results_as_parts:
            message["content"] = as_parts(message["content"])
    return variables | {"messages": all_as_parts(messages) if habits.wants_parts else messages}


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


def _interrupts(before: Json, message: Json) -> bool:
    return (before["role"], message["role"]) == ("tool", "user")


def _with_turns_closed(messages: list[Json]) -> Iterator[Json]:
    """For templates in which only the assistant may speak after a result."""
    yield messages[0]
    for before, message in pairwise(messages):
        if _interrupts(before, message):
            yield {"role": "assistant", "content": "(Interrupted.)"}
        yield message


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
