"""Reads a call whose provider took the markup of its arguments for part of its name."""

from contextlib import closing
from typing import Final

from unspool.events import CallEnd, Diagnostic, ToolCall
from unspool.hosted.field_reader import FieldReader
from unspool.model.stream_setup import Setup

_NAME: Final = "name_of_the_tool"


def call_in_name(setup: Setup, name: str) -> CallEnd | None:
    """Puts the name back between the model's markers of a call, and parses that."""
    calls = setup.model.spoken.calls
    if calls is None:
        return None
    text = calls.write([ToolCall("", _NAME, "{}")]).replace(
        _NAME, name.removesuffix("</tool_call>")
    )
    with closing(FieldReader(setup, "turn")) as reader:
        events = reader.feed(text) + reader.end()
    # No slip is tolerated: the closing marker is ours, and the name may have been cut short.
    match [event for event in events if isinstance(event, CallEnd | Diagnostic)]:
        case [CallEnd() as call] if "<" not in call.name:
            return call
    return None
