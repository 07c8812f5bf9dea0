"""Steps that several families' prompts need."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

from unspool.events import RequestError
from unspool.requests.chat_request import Json


def calls_of(message: Json) -> list[Json]:
    return message.get("tool_calls") or []


def reasoning_of(message: Json) -> str:
    return message.get("reasoning_content") or message.get("reasoning") or ""


def sort_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: sort_keys(value[key]) for key in sorted(value)}
    return list(map(sort_keys, value)) if isinstance(value, list) else value


def results_in_call_order(messages: Sequence[Json]) -> list[tuple[int, Json | None]]:
    """The index of each message in its new order, and for a tool result the call that it answers.

    A run of results is sorted only if every one of them names a call of the latest assistant turn.
    """
    order: list[tuple[int, Json | None]] = []
    calls: list[Json] = []
    for role, group in itertools.groupby(range(len(messages)), lambda i: messages[i]["role"]):
        run = list(group)
        if role == "assistant":
            calls = calls_of(messages[run[-1]])
        if role == "tool":
            position = {call.get("id"): at for at, call in reversed(list(enumerate(calls)))}
            position.pop(None, None)
            ids = {i: messages[i].get("tool_call_id", messages[i].get("id")) for i in run}
            if all(isinstance(id, str) and id in position for id in ids.values()):
                order += [(i, calls[at]) for at, i in sorted((position[ids[i]], i) for i in run)]
                continue
        order += [(i, None) for i in run]
    return order


def in_call_order(messages: Sequence[Json]) -> list[Json]:
    return [messages[i] for i, _ in results_in_call_order(messages)]


def one_call_a_message(messages: Sequence[Json]) -> list[Json]:
    """For templates that cannot show parallel calls: each call, and then its result."""
    shown: list[Json] = []
    waiting: list[Json] = []
    for message in messages:
        if message["role"] != "tool":
            shown += waiting
            calls = calls_of(message)
            waiting = [{"role": "assistant", "content": "", "tool_calls": [c]} for c in calls[1:]]
            message = message | {"tool_calls": calls[:1]} if calls else message
        shown.append(message)
        if message["role"] == "tool" and waiting:
            shown.append(waiting.pop(0))
    return shown + waiting


def write_arguments(messages: Sequence[Json]) -> None:
    """Turn each call's arguments into text, for templates that join them to the prompt."""
    for call in itertools.chain.from_iterable(map(calls_of, messages)):
        arguments = call["function"].get("arguments")
        if not isinstance(arguments, str):
            call["function"]["arguments"] = json.dumps(arguments or {}, ensure_ascii=False)


def parse_arguments(messages: Sequence[Json]) -> None:
    """Turn each call's arguments into an object, for templates that cannot show anything else."""
    for i, message in enumerate(messages):
        for j, call in enumerate(calls_of(message)):
            arguments = call["function"].get("arguments")
            try:
                if not isinstance(arguments, dict):
                    arguments = json.loads((arguments or "").strip() or "{}", strict=False)
            except (ValueError, RecursionError):
                arguments = None
            if not isinstance(arguments, dict):
                field = f"messages[{i}].tool_calls[{j}].function.arguments"
                raise RequestError(
                    field, "must be a JSON object: this format can show nothing else"
                )
            call["function"]["arguments"] = arguments


def refuse_media(messages: Sequence[Json], allowed: Sequence[str] = ()) -> None:
    """A template would silently drop a part that it does not know."""
    for i, message in enumerate(messages):
        content = message.get("content")
        for j, part in enumerate(content if isinstance(content, list) else ()):
            if part["type"] not in ("text", *allowed):
                kinds = ", ".join(("text", *allowed))
                problem = f"is {part['type']}, and this model's prompt takes only: {kinds}"
                raise RequestError(f"messages[{i}].content[{j}].type", problem)
