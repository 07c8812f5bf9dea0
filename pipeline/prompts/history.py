"""Steps that several families' prompts need. Most work on the JSON that a template is given."""

import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from unspool.events import RequestError
from unspool.requests.chat_request import Json
from unspool.requests.conversation import answered_id


def calls_of(message: Json) -> list[Json]:
    return message.get("tool_calls") or []


def sort_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: sort_keys(value[key]) for key in sorted(value)}
    return list(map(sort_keys, value)) if isinstance(value, list) else value


class Links(NamedTuple):
    """What ties a message to others: the ids of its calls, and that of the call it answers."""

    role: str
    calls: Sequence[str | None]
    answers: str | None


def call_order(messages: Sequence[Links]) -> list[tuple[int, int | None]]:
    """The index of each message in its new order, and for a tool result the position of its call.

    A run of results is sorted only if every one of them names a call of the latest assistant turn.
    """
    order: list[tuple[int, int | None]] = []
    positions: dict[str | None, int] = {}
    for role, group in itertools.groupby(range(len(messages)), lambda i: messages[i].role):
        run = list(group)
        if role == "assistant":
            calls = reversed(list(enumerate(messages[run[-1]].calls)))
            positions = {id: at for at, id in calls if id is not None}
        if role == "tool" and all(messages[i].answers in positions for i in run):
            order += [(i, at) for at, i in sorted((positions[messages[i].answers], i) for i in run)]
        else:
            order += [(i, None) for i in run]
    return order


def in_call_order(messages: Sequence[Json]) -> list[Json]:
    links = [Links(m["role"], [c.get("id") for c in calls_of(m)], answered_id(m)) for m in messages]
    return [messages[i] for i, _ in call_order(links)]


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
