"""What is kept of the call that is open."""

from unspool.events import Marker
from unspool.stages.calls.reader import Reader


class OpenCall:
    """A call that is being read."""

    __slots__ = ("end", "fragments", "index", "named", "raw", "reader", "size", "start")

    def __init__(self, reader: Reader, opening: Marker) -> None:
        self.reader = reader
        self.raw = [opening.text]
        self.size = len(opening.text)
        self.start = opening.span and opening.span[0]
        self.end: int | None = None
        self.fragments: list[str] = []
        self.named = False
        self.index: int | None = None  # set once the call is announced


class Run:
    """A value that the drainer sends on by itself, up to the next marker or the limit."""

    __slots__ = ("channel", "escaped", "index", "parts", "room")

    def __init__(self, index: int, channel: str, escaped: bool, room: int) -> None:
        self.index, self.channel, self.escaped, self.room = index, channel, escaped, room
        self.parts: list[str] = []
