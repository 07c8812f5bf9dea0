"""Reads calls whose arguments are keys and raw values between markers."""

from unspool.events import Code, Diagnostic, Marker, Role
from unspool.events.lexical import GAP, HEADER, JSON, KEY, VALUE
from unspool.stages.calls.json_text import (
    JSON_SPACE,
    JsonArguments,
    is_json,
    quote,
    repeated_argument,
)
from unspool.stages.calls.reader import (
    Found,
    Key,
    Reader,
    ReadHeader,
    ReadKey,
    header_from,
    malformed,
)
from unspool.stages.calls.schema import Kinds
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.calls.values import type_value
from unspool.stages.limits import Limits


class TaggedReader(Reader):
    def __init__(
        self,
        tools: Toolbox,
        limits: Limits,
        opening: Marker,
        *,
        read_header: ReadHeader,
        read_key: ReadKey,
    ) -> None:
        self._tools, self._nesting = tools, limits.nesting
        self._read_header, self._read_key = read_header, read_key
        self._tool = ""
        self._buffer: list[str] = []
        self._names: set[str] = set()
        self._key: Key | None = None  # of the argument that is open
        self._kinds: Kinds | None = None
        self._streaming = False
        self._json: JsonArguments | None = None

    @property
    def whole(self) -> bool:
        return False

    def text(self, text: str, channel: str) -> str:
        if self._streaming:
            return quote(text)[1:-1]
        if channel == JSON and self._json is not None:
            return self._json.text(text)
        self._buffer.append(text)
        return ""

    def marker(self, marker: Marker) -> Found:
        channel = marker.channel
        if channel == VALUE == marker.next_channel:
            if marker.role == Role.QUOTED:
                message = "A value held a closing marker, which was kept as text."
                yield Diagnostic(Code.QUOTED_MARKER, message, marker.text)
            yield self.text(marker.text, channel)
            return
        text = "".join(self._buffer)
        self._buffer.clear()

        if channel == VALUE:
            yield from self._end_value(text)
        elif channel == KEY:
            self._key = self._read_key(text)
            if self._key is None:
                raise malformed("An argument has no key.")
            if self._key.slip is not None:
                yield self._key.slip
        elif channel == HEADER:
            header = header_from(text, self._read_header, self._tools)
            self._tool = header.name
            yield header
        elif channel == GAP and text.strip():
            raise malformed("Text stood inside the call, outside any value.")
        elif channel == JSON and self._json is not None:
            yield from self._json.marker(marker)

        if marker.next_channel == VALUE:
            yield self._begin_value()
        elif marker.next_channel == KEY and (self._key or self._json):
            raise malformed("An argument began where none can.")
        elif marker.next_channel == JSON and channel != JSON:
            if self._names or self._key or self._json:
                raise malformed("The call has both a JSON body and other arguments.")
            self._json = JsonArguments(self._nesting)

    def close(self) -> Found:
        if self._key is not None:
            raise malformed("An argument has no value.")
        if self._json is not None:
            yield from self._json.close()
        else:
            yield "}" if self._names else "{}"

    def _begin_value(self) -> str:
        key = self._key
        assert key is not None  # the table leads to a value only through a key
        if key.name in self._names:
            raise repeated_argument()
        opening = ", " if self._names else "{"
        self._names.add(key.name)
        self._kinds = self._tools.kinds(self._tool, key.name) if key.typing == "schema" else None
        self._streaming = (
            self._kinds.only_text if self._kinds is not None else key.typing == "string"
        )
        return opening + quote(key.name) + (': "' if self._streaming else ": ")

    def _end_value(self, text: str) -> Found:
        self._key = None
        if self._streaming:
            self._streaming = False
            yield '"'
            return
        if self._kinds is not None:
            value = type_value(text, self._kinds, self._nesting)
        else:
            value = text.strip(JSON_SPACE) if is_json(text, self._nesting) else None
        if value is None:
            message = "A value is not of its declared type, and was kept as a string."
            yield Diagnostic(Code.MISTYPED_VALUE, message, text)
        yield quote(text) if value is None else value
