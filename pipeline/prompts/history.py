"""Steps that several families' prompts need. Most work on the JSON that a template is given."""

import itertools
import json
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from unspool.prompts import own_text
from unspool.requests.chat_request import Json
from unspool.requests.conversation import answered_id

SETTLED_ID: Final = "unspool_settled_id"
"""A key that marks a call whose id the model has already seen, so that it must stay."""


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


def joined(first: Any, second: Any, gap: str = "\n\n") -> Any:
    """Two contents as one. Each is text or a list of parts."""
    if not first or not second:
        return first or second
    if isinstance(first, str) and isinstance(second, str):
        return own_text.concatenated((first, gap, second))
    a, b = (c if isinstance(c, list) else [{"type": "text", "text": c}] for c in (first, second))
    if a[-1]["type"] == b[0]["type"] == "text":  # a template would glue two parts together
        return [*a[:-1], a[-1] | {"text": joined(a[-1]["text"], b[0]["text"], gap)}, *b[1:]]
    return a + b


class _ParsedArguments(dict[str, Any]):
    """Remembers how the model spelled them, so that a template can repeat that."""

    _text: str


def parsed_arguments(arguments: str | Json | None) -> Json | None:
    if isinstance(arguments, dict):
        return arguments
    text = arguments if arguments and arguments.strip() else "{}"
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    if not isinstance(value, dict):
        return None
    parsed = _ParsedArguments(value)
    parsed._text = text
    return parsed


def arguments_as_text(arguments: str | Json | None) -> str:
    if isinstance(arguments, _ParsedArguments) and parsed_arguments(arguments._text) == arguments:
        return arguments._text
    if isinstance(arguments, str):
        return arguments
    return json.dumps(arguments or {}, ensure_ascii=False)


def arguments_as_object(arguments: str | Json | None) -> Json:
    """Text that is no JSON object, such as that of a cut call, is kept whole as one value."""
    parsed = parsed_arguments(arguments)
    return {"unparsed_arguments": arguments} if parsed is None else parsed


def write_arguments(messages: Sequence[Json]) -> None:
    """Turn each call's arguments into text."""
    for call in itertools.chain.from_iterable(map(calls_of, messages)):
        call["function"]["arguments"] = arguments_as_text(call["function"].get("arguments"))


def parse_arguments(messages: Sequence[Json]) -> None:
    """Turn each call's arguments into an object. Text that holds none stays text."""
    for call in itertools.chain.from_iterable(map(calls_of, messages)):
        if (parsed := parsed_arguments(call["function"].get("arguments"))) is not None:
            call["function"]["arguments"] = parsed
