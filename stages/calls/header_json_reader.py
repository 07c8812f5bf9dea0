"""Reads calls that are a header and then a JSON object."""

from unspool.events import Marker
from unspool.events.lexical import HEADER, JSON
from unspool.stages.calls.json_text import JsonArguments, invalid_json
from unspool.stages.calls.reader import Found, Reader, ReadHeader, header_from
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.limits import Limits


class HeaderJsonReader(Reader):
    def __init__(
        self, tools: Toolbox, limits: Limits, opening: Marker, *, read_header: ReadHeader
    ) -> None:
        self._tools, self._read_header = tools, read_header
        self._header: list[str] = []
        self._arguments = JsonArguments(limits.nesting)
        self._trailing_text = False

    @property
    def whole(self) -> bool:
        return self._arguments.whole and not self._trailing_text

    def text(self, text: str, channel: str) -> str:
        if channel == JSON:
            return self._arguments.text(text)
        if channel == HEADER:
            self._header.append(text)
        elif not text.isspace():
            self._trailing_text = True
        return ""

    def marker(self, marker: Marker) -> Found:
        if self._trailing_text:
            raise invalid_json()
        if marker.channel == JSON:
            yield from self._arguments.marker(marker)
        elif marker.channel == HEADER == marker.next_channel:
            self._header.append(marker.text)
        elif marker.channel == HEADER:
            yield header_from("".join(self._header), self._read_header, self._tools)

    def close(self) -> Found:
        return self._arguments.close()
