"""Rewrites a conversation so that a template with certain habits shows all of it.

One that expects past calls in a message's text is given them as the model wrote them.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import pairwise, zip_longest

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
from unspool.prompts.probing.places import (
    INLINE,
    all_as_parts,
    as_parts,
    with_reasoning,
    with_tools,
)
from unspool.prompts.probing.schemas import fit_tool
from unspool.prompts.prompt import CallWriter
from unspool.requests.chat_request import Json
from unspool.requests.conversation import answered_id
from unspool.tokenizers.tokenizer import any_control


def fit(
    messages: list[Json], tools: list[Json] | None, habits: Habits, write_calls: CallWriter | None
) -> Json:
    """The variables that hold the messages and the tools. It may change `messages` in place."""
    if not habits.shows_a_chat:
        return {"messages": messages, "tools": tools}
    messages = list(_with_lone_results_shown(messages, habits))
    if any(map(calls_of, messages)):
        messages = fit_calls(messages, habits, write_calls)
    if any(message["role"] == "tool" for message in messages) and not habits.shows_results:
        messages = [_as_user(m) if m["role"] == "tool" else m for m in messages]
    messages = _place_systems(_with_a_user(messages, habits), habits)
    variables = habits.no_tools
    if tools:
        tools = [fit_tool(tool, habits) for tool in tools]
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


def _with_lone_results_shown(messages: list[Json], habits: Habits) -> Iterator[Json]:
    """A trimmed history may have a result without its call."""
    has_called = False
    for message in messages:
        if message["role"] in ("user", "assistant"):
            has_called = bool(calls_of(message))
        is_lone = message["role"] == "tool" and not has_called
        yield _as_user(message) if is_lone and not habits.shows_lone_results else message


def _with_a_user(messages: list[Json], habits: Habits) -> list[Json]:
    """An agent that trims its history may cut the user's message that a template counts on."""
    roles = [message["role"] for message in messages]
    at = next((i for i, role in enumerate(roles) if role != "system"), len(roles))
    if roles[at : at + 1] == ["user"]:
        return messages
    if habits.needs_user_first(at > 0, at < len(roles), "user" in roles):
        return [*messages[:at], {"role": "user", "content": "(Continue.)"}, *messages[at:]]
    return messages


def _place_systems(messages: list[Json], habits: Habits) -> list[Json]:
    """No system message moves up, since an engine's cache of all that it passed would be lost."""
    placed: list[Json] = []
    for message in _results_first(messages):
        if message["role"] != "system" or not placed:
            placed.append(message)
        elif role := habits.late_system_role(placed[0]["role"] == "system", placed[-1]["role"]):
            placed.append(message | {"role": role})
        elif text := message["content"]:
            if placed[-1]["role"] == "tool":
                text = joined("System message:", text, "\n")
            placed[-1] = placed[-1] | {"content": joined(placed[-1]["content"], text)}
    return placed


def _results_first(messages: list[Json]) -> Iterator[Json]:
    """A system message waits for the results that follow it, which must stay beside their calls."""
    waiting: list[Json] = []
    has_called = False
    for message in messages:
        if message["role"] == "system" and has_called:
            waiting.append(message)
        elif message["role"] == "tool":
            yield message
        else:
            yield from (*waiting, message)
            waiting, has_called = [], bool(calls_of(message))
    yield from waiting


def _fit_system(messages: list[Json], habits: Habits) -> list[Json]:
    if not any(message["role"] == "system" for message in messages):
        return messages
    role = habits.system_role
    if role and (messages[-1]["role"] == "user" or not habits.system_needs_user_last):
        return [m | {"role": role} if m["role"] == "system" else m for m in messages]
    system, *rest = (m | {"role": "user"} if m["role"] == "system" else m for m in messages)
    users = [i for i, message in enumerate(rest) if message["role"] == "user"]
    if not users:
        return [system, *rest]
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
    if any(calls_of(m) and m["content"] for m in messages):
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


def _ends_a_loop(message: Json) -> bool:
    return message["role"] in ("user", "assistant") and not calls_of(message)


def _move_preambles(messages: list[Json], habits: Habits) -> Iterator[Json]:
    """For templates that show no text beside a call, or only beside the first."""
    place, note = habits.preamble_place, ""
    outside_calls = (i for i, m in enumerate(messages) if _ends_a_loop(m))
    turn_start = max(outside_calls, default=0)
    first = next(i for i, message in enumerate(messages) if calls_of(message))
    for i, (message, following) in enumerate(zip_longest(messages, messages[1:])):
        if place == "beside" and (i <= first or not habits.hides_later_preambles):
            pass
        elif note:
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


def written_calls(
    calls: Sequence[ToolCall], write: CallWriter, controls: Collection[str] = ()
) -> str:
    """The format's markers are the prompt's own. Those that a call quotes stay text."""
    blank = write([_blank(call) for call in calls])
    tokens = {token for token in controls if token in blank} or written_tokens([blank], ())
    markers = sorted(tokens, key=len, reverse=True)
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
