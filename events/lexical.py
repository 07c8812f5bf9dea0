"""What the scanner tells the stages after it. A stock pipeline lets none of it out."""

from collections.abc import Sequence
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
LITERAL: Final = "call.literal"
STRING: Final = "call.string"
"""Inside a string of a literal."""
GAP: Final = "call.gap"
"""Inside a call, where only whitespace belongs."""

CALL_CHANNELS: Final = frozenset({HEADER, KEY, VALUE, JSON, LITERAL, STRING, GAP})


class Role:
    """What a marker means, whatever its spelling. Not an enum, whose members are slow to reach."""

    FRAMING: Final = "framing"
    REASONING_CLOSE: Final = "reasoning_close"
    SECTION_OPEN: Final = "section_open"
    CALL_OPEN: Final = "call_open"
    CALL_CLOSE: Final = "call_close"
    CALL_PAUSE: Final = "call_pause"
    """A call is written, and counts once its section closes."""
    SECTION_CLOSE: Final = "section_close"
    END: Final = "end"
    MISPLACED: Final = "misplaced"
    CUT: Final = "cut"
    QUOTED: Final = "quoted"

    # Inside arguments.
    KEY_END: Final = "key_end"
    ELEMENT_CLOSE: Final = "element_close"
    """The end of a closing tag that repeats its element's key."""
    NEXT_KEY: Final = "next_key"
    """Inside a value, all that would begin another argument."""
    NO_OPENER: Final = "no_opener"
    """A value begins without its marker."""
    DOUBLED: Final = "doubled"
    """A marker that can be dropped if it repeats the one before it."""
    PUNCTUATION: Final = "punctuation"
    QUOTE: Final = "quote"
    ESCAPE: Final = "escape"
    CONTROL_CHARACTER: Final = "control_character"
    UNESCAPED: Final = "unescaped"
    """In a JSON string, the character after a backslash that escapes nothing."""
    JSON_END: Final = "json_end"
    JSON_INVALID: Final = "json_invalid"
    TOO_DEEP: Final = "too_deep"


JSON_ROLES: Final = frozenset(
    {Role.PUNCTUATION, Role.CONTROL_CHARACTER, Role.UNESCAPED, Role.JSON_END}
)
"""The markers that are characters of a call's JSON, and not the format's framing."""


class Text(Event, frozen=True, gc=False, tag="text"):
    """Output that is not structure, and the channel that it lies in."""

    text: str
    channel: str


class Marker(Event, frozen=True, gc=False, tag="marker"):
    """Structure, found in `channel` and leading into `next_channel`."""

    text: str
    role: str
    channel: str
    next_channel: str
    span: Span | None = None


def is_inside_calls(frame: Sequence[Event]) -> bool:
    """Whether the frame is all text and markers of calls, which only the drainer reads."""
    for event in frame:
        if (
            type(event) is not Text and type(event) is not Marker
        ) or event.channel not in CALL_CHANNELS:
            return False
    return True
