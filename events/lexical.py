"""What the scanner tells the stages after it. A stock pipeline lets none of it out."""

from enum import StrEnum
from typing import Final

from unspool.events.stream import Event, Span

# Channels. Any other name is one of a format's extra channels.
REASONING: Final = "reasoning"
CONTENT: Final = "content"
STRAY: Final = "stray"
"""Where no text belongs: between calls, or after the end of the turn."""

HEADER: Final = "call.header"
KEY: Final = "call.key"
VALUE: Final = "call.value"
JSON: Final = "call.json"
GAP: Final = "call.gap"
"""Inside a call, where only whitespace belongs."""

CALL_CHANNELS: Final = frozenset({HEADER, KEY, VALUE, JSON, GAP})


class Role(StrEnum):
    """What a marker means, whatever its spelling."""

    FRAMING = "framing"
    REASONING_CLOSE = "reasoning_close"
    CALL_OPEN = "call_open"
    CALL_CLOSE = "call_close"
    SECTION_CLOSE = "section_close"
    END = "end"
    MISPLACED = "misplaced"
    CUT = "cut"
    QUOTED = "quoted"

    # Inside arguments.
    PUNCTUATION = "punctuation"
    CONTROL_CHARACTER = "control_character"
    JSON_END = "json_end"
    JSON_INVALID = "json_invalid"
    TOO_DEEP = "too_deep"


class Text(Event, frozen=True, gc=False, tag="text"):
    """Output that is not structure, and the channel that it lies in."""

    text: str
    channel: str


class Marker(Event, frozen=True, gc=False, tag="marker"):
    """Structure, found in `channel` and leading into `next_channel`."""

    text: str
    role: Role
    channel: str
    next_channel: str
    span: Span | None = None
