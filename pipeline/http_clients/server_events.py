"""Cuts `text/event-stream` into events that keep their bytes, so that each can pass as it came."""

import re
from typing import Final

_BOM: Final = b"\xef\xbb\xbf"
_LONGEST_END: Final = len(b"\r\n\r\n")
_event_ends = re.compile(rb"(?>\r\n|\r|\n){2}").finditer


class EventCutter:
    def __init__(self) -> None:
        self.unfinished = bytearray()
        """What no blank line has followed yet."""

    def feed(self, block: bytes) -> list[bytes]:
        """The events that this block completes, each with its blank line."""
        unfinished = self.unfinished
        if not unfinished and b"\r" not in block:  # most streams, at a fraction of the cost
            *whole, rest = block.split(b"\n\n")
            unfinished += rest
            return [event + b"\n\n" for event in whole]
        searched = max(0, len(unfinished) - _LONGEST_END)
        unfinished += block
        events, start = [], 0
        for end in [found.end() for found in _event_ends(unfinished, searched)]:
            events.append(bytes(unfinished[start:end]))
            start = end
        del unfinished[:start]
        return events


def data_of(event: bytes) -> bytes:
    """Empty for a comment."""
    lines = event.removeprefix(_BOM).splitlines()
    return b"\n".join([line[5:] for line in lines if line.startswith(b"data:")]).strip()


def with_data(event: bytes, data: bytes) -> bytes:
    """The event with other data. Its comments, name and id stay."""
    lines = event.removeprefix(_BOM).splitlines()
    others = [line for line in lines if line and not line.startswith(b"data:")]
    return b"\n".join([*others, b"data: " + data, b"\n"])
