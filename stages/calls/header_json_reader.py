"""Reads calls that are a header and then a JSON object."""

from collections.abc import Callable

import msgspec

from unspool.events import Code, Diagnostic, Marker
from unspool.events.lexical import HEADER, JSON
from unspool.stages.calls.json_text import JsonArguments, invalid_json
from unspool.stages.calls.reader import Reader, malformed
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.limits import Limits

_NOT_IN_NAMES = frozenset('\n{}[]"')


class Header(msgspec.Struct, frozen=True):
    """What a call's header says. `recovered` means that the name had to be guessed."""

    name: str
    id: str = ""
    recovered: bool = False


ReadHeader = Callable[[str, Toolbox], Header | None]


def plain_header(text: str, tools: Toolbox) -> Header | None:
    """A header that is the tool's name and nothing else."""
    name = text.strip()
    return Header(name) if name and _NOT_IN_NAMES.isdisjoint(name) else None


def name_call(reader: Reader, text: str, read_header: ReadHeader) -> None:
    header = read_header(text, reader.tools)
    if header is None:
        raise malformed("The call's header names no tool.")
    reader.name, reader.id = header.name, header.id
    if header.recovered:
        message = "The call's header was mangled, and matched one offered tool."
        reader.notes.append(Diagnostic(Code.RECOVERED_NAME, message, text))


class HeaderJsonReader(Reader):
    def __init__(self, tools: Toolbox, limits: Limits, *, read_header: ReadHeader) -> None:
        super().__init__(tools, limits)
        self._read_header = read_header
        self._header: list[str] = []
        self._arguments = JsonArguments(self)
        self._trailing_text = False

    @property
    def whole(self) -> bool:
        return self._arguments.whole

    def text(self, text: str, channel: str) -> str:
        if channel == JSON:
            return self._arguments.text(text)
        if channel == HEADER:
            self._header.append(text)
        elif not text.isspace():
            self._trailing_text = True
        return ""

    def marker(self, marker: Marker) -> str:
        if self._trailing_text:
            raise invalid_json()
        if marker.channel == JSON:
            return self._arguments.marker(marker)
        if marker.channel == HEADER:
            if marker.next_channel == HEADER:
                self._header.append(marker.text)
            else:
                name_call(self, "".join(self._header), self._read_header)
        return ""

    def close(self) -> str:
        return self._arguments.close()
