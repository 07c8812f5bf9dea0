"""Reads calls that are a name and then arguments in brackets, written as literals."""

from unspool.events import Marker, Role
from unspool.events.lexical import GAP, HEADER
from unspool.stages.calls.json_text import check_names
from unspool.stages.calls.reader import Found, Reader, ReadHeader, header_from, malformed
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.calls.transcoder import Transcoder
from unspool.stages.limits import Limits


class LiteralReader(Reader):
    def __init__(
        self, tools: Toolbox, limits: Limits, opening: Marker, *, read_header: ReadHeader
    ) -> None:
        self._tools, self._read_header = tools, read_header
        self._transcoder = Transcoder(limits.nesting)
        self._outside: list[str] = []  # text before the brackets, or after them
        self._parts: list[str] = []

    @property
    def whole(self) -> bool:
        return self._transcoder.whole

    def text(self, text: str, channel: str) -> str:
        if channel in (HEADER, GAP):
            self._outside.append(text)
            return ""
        self._parts.append(fragment := self._transcoder.text(text))
        return fragment

    def marker(self, marker: Marker) -> Found:
        outside, self._outside = "".join(self._outside), []
        if marker.channel == HEADER:
            yield header_from(outside, self._read_header, self._tools)
        elif outside.strip():
            raise malformed("Text stood after the call's arguments.")
        if marker.role == Role.QUOTE:
            fragment = self._transcoder.quote()
        elif marker.role == Role.ESCAPE:
            fragment = self._transcoder.escape(marker.text)
        elif marker.role in (Role.PUNCTUATION, Role.CALL_PAUSE):
            fragment = self._transcoder.punctuation(marker.text)
        else:
            return
        self._parts.append(fragment)
        yield fragment[:-1] if self.whole else fragment

    def close(self) -> Found:
        if not self.whole:
            raise malformed("The call's brackets were never closed.")
        check_names("".join(self._parts))
        yield "}"
