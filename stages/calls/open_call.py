"""A call that is being read: its text so far, and how much more it may take."""

from unspool.events import Marker
from unspool.events.lexical import GAP, HEADER, KEY
from unspool.stages.calls.reader import BadCall, Header, Reader, over_limit
from unspool.stages.limits import HELD_WHITESPACE, Limits


class OpenCall:
    __slots__ = (
        "_limits",
        "_nearest_limit",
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
        self.channel, limits = channel, self._limits
        self._nearest_limit, self.ceiling = ("call_chars", limits.call_chars), limits.call_chars
        if channel == GAP:
            limit = "whitespace", HELD_WHITESPACE
        elif channel in (HEADER, KEY):
            limit = "header_chars", limits.header_chars
        else:
            return
        if self.size + limit[1] < self.ceiling:
            self._nearest_limit, self.ceiling = limit, self.size + limit[1]

    def over_ceiling(self) -> BadCall:
        return over_limit(*self._nearest_limit)
