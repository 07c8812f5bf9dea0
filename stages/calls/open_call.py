"""A call that is being read: its text so far, and how much more it may take."""

from unspool.events import Marker
from unspool.events.lexical import GAP, HEADER, KEY
from unspool.stages.calls.reader import BadCall, Header, Reader, over_limit
from unspool.stages.limits import HELD_WHITESPACE, Limits


class OpenCall:
    __slots__ = (
        "_limits",
        "ceiling",
        "channel",
        "end",
        "fragments",
        "header",
        "index",
        "raw",
        "reader",
        "size",
        "start",
    )

    def __init__(self, reader: Reader, opening: Marker, limits: Limits) -> None:
        self.reader, self._limits = reader, limits
        self.raw = [opening.text]
        """What the model wrote."""
        self.size = len(opening.text)
        self.fragments: list[str] = []
        """The arguments as JSON."""
        self.header: Header | None = None
        self.index: int | None = None
        """Set once the call is announced."""
        self.start = opening.span and opening.span[0]
        self.end: int | None = None
        self.enter(opening.next_channel)

    @property
    def tentative(self) -> bool:
        """Whether the text may yet turn out to be no call."""
        return self.reader.unannounced and self.header is None

    def enter(self, channel: str) -> None:
        """Set `ceiling`, the size that the call may reach while its text is in `channel`."""
        self.channel, ceiling = channel, self._limits.call_chars
        if channel == GAP:
            room = HELD_WHITESPACE
        elif channel in (HEADER, KEY):
            room = self._limits.header_chars
        else:
            room = ceiling
        self.ceiling = self.size + room if self.size + room < ceiling else ceiling

    def over_ceiling(self) -> BadCall:
        if self.ceiling == self._limits.call_chars:
            return over_limit("call_chars", self.ceiling)
        if self.channel == GAP:
            return over_limit("whitespace", HELD_WHITESPACE)
        return over_limit("header_chars", self._limits.header_chars)
