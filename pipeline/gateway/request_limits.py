"""Limits on what a request holds, in any protocol. They are checked before anything reads it."""

from collections.abc import Iterable
from typing import Any, Final

from unspool.events import RequestError
from unspool.requests.chat_request import Json

MAX_MESSAGES: Final = 20_000
MAX_PARTS: Final = 100_000
"""Content parts and past calls, in all the messages together."""
MAX_TOOLS: Final = 10_000
MAX_SCHEMA_VALUES: Final = 100_000
"""JSON values in one tool, or in the format of the response."""
MAX_VALUES: Final = 1_000_000


def check_limits(body: Json) -> None:
    """What has the wrong type is passed over here, and refused by whatever reads it."""
    field = "input" if "input" in body else "messages"
    messages = _members([body], field)
    _at_most(len(messages), MAX_MESSAGES, field, "messages")
    parts = _members(messages, "content", "tool_calls", "output", "summary")
    _at_most(len(parts), MAX_PARTS, field, "content parts and calls")
    _at_most(len(parts) + len(_members(parts, "content")), MAX_PARTS, field, "content parts")

    declared = _members([body, *messages], "tools")
    _at_most(len(declared), MAX_TOOLS, "tools", "tools")
    tools = [tool for entry in declared for tool in _members([entry], "tools") or [entry]]
    _at_most(len(tools), MAX_TOOLS, "tools", "tools")
    if isinstance(choice := body.get("tool_choice"), dict):
        allowed = _members([choice, choice.get("allowed_tools")], "tools")
        _at_most(len(allowed), MAX_TOOLS, "tool_choice", "tools")

    for name in ("response_format", "text", "output_config"):
        _values_at_most(body.get(name), MAX_SCHEMA_VALUES, name, "JSON values")
    _values_at_most(body, MAX_VALUES, "request", "JSON values")
    for tool in tools:
        _values_at_most(tool, MAX_SCHEMA_VALUES, "tools", "JSON values in one tool")


def _members(objects: Iterable[Any], *keys: str) -> list[Any]:
    """The items of the lists that `objects` have under `keys`."""
    found: list[Any] = []
    for holder in objects:
        if isinstance(holder, dict):
            for key in keys:
                if isinstance(items := holder.get(key), list):
                    found += items
    return found


def _values_at_most(value: Any, limit: int, field: str, what: str) -> None:
    count, unseen = 1, [value]
    while unseen:
        if isinstance(value := unseen.pop(), (dict, list)):
            count += len(value)
            _at_most(count, limit, field, what)
            unseen += value.values() if isinstance(value, dict) else value


def _at_most(count: int, limit: int, field: str, what: str) -> None:
    if count > limit:
        raise RequestError(field, f"must hold at most {limit:,} {what}")
