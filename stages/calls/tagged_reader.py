"""Reads calls whose arguments are keys and raw values between markers."""

from collections.abc import Callable
from typing import Literal

import msgspec

from unspool.events import Code, Diagnostic, Marker, Role
from unspool.events.lexical import GAP, HEADER, JSON, KEY, VALUE
from unspool.stages.calls.header_json_reader import ReadHeader, name_call
from unspool.stages.calls.json_text import (
    JSON_SPACE,
    JsonArguments,
    is_json,
    quote,
    repeated_argument,
)
from unspool.stages.calls.reader import Reader, malformed
from unspool.stages.calls.schema import Kinds
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.calls.values import type_value
from unspool.stages.limits import Limits


class Key(msgspec.Struct, frozen=True):
    """An argument's name, and what says how to read its value."""

    name: str
    typing: Literal["string", "json", "schema"] = "schema"


ReadKey = Callable[[str], Key | None]


class TaggedReader(Reader):
    def __init__(
        self, tools: Toolbox, limits: Limits, *, read_header: ReadHeader, read_key: ReadKey
    ) -> None:
        super().__init__(tools, limits)
        self._read_header, self._read_key = read_header, read_key
        self._buffer: list[str] = []
        self._names: set[str] = set()
        self._key: Key | None = None  # of the argument that is open
        self._kinds: Kinds | None = None
        self._streaming = False
        self._json: JsonArguments | None = None

    def text(self, text: str, channel: str) -> str:
        if self._streaming:
            self.flow = "escaped"
            return quote(text)[1:-1]
        if channel == JSON and self._json is not None:
            return self._json.text(text)
        self._buffer.append(text)
        return ""

    def marker(self, marker: Marker) -> str:
        channel = marker.channel
        if channel == VALUE == marker.next_channel:
            if marker.role == Role.QUOTED:
                message = "A value held a closing marker, which was kept as text."
                self.notes.append(Diagnostic(Code.QUOTED_MARKER, message, marker.text))
            return self.text(marker.text, channel)
        text = "".join(self._buffer)
        self._buffer.clear()

        fragment = ""
        if channel == VALUE:
            fragment = self._end_value(text)
        elif channel == KEY:
            self._key = self._read_key(text)
            if self._key is None:
                raise malformed("An argument has no key.")
        elif channel == HEADER:
            name_call(self, text, self._read_header)
        elif channel == GAP and text.strip():
            raise malformed("Text stood inside the call, outside any value.")
        elif channel == JSON and self._json is not None:
            fragment = self._json.marker(marker)

        if marker.next_channel == VALUE:
            return self._begin_value()
        if marker.next_channel == KEY and (self._key or self._json):
            raise malformed("An argument began where none can.")
        if marker.next_channel == JSON and channel != JSON:
            if self._names or self._key or self._json:
                raise malformed("The call has both a JSON body and other arguments.")
            self._json = JsonArguments(self)
        return fragment

    def close(self) -> str:
        if self._key is not None:
            raise malformed("An argument has no value.")
        if self._json is not None:
            return self._json.close()
        return "}" if self._names else "{}"

    def _begin_value(self) -> str:
        key = self._key
        assert key is not None  # the table leads to a value only through a key
        if key.name in self._names:
            raise repeated_argument()
        opening = ", " if self._names else "{"
        self._names.add(key.name)
        self._kinds = (
            self.tools.kinds(self.name or "", key.name) if key.typing == "schema" else None
        )
        self._streaming = (
            self._kinds.only_text if self._kinds is not None else key.typing == "string"
        )
        return opening + quote(key.name) + (': "' if self._streaming else ": ")

    def _end_value(self, text: str) -> str:
        self._key = None
        if self._streaming:
            self._streaming = False
            return '"'
        if self._kinds is not None:
            value = type_value(text, self._kinds, self.limits.nesting)
        else:
            value = text.strip(JSON_SPACE) if is_json(text, self.limits.nesting) else None
        if value is None:
            message = "A value is not of its declared type, and was kept as a string."
            self.notes.append(Diagnostic(Code.MISTYPED_VALUE, message, text))
            return quote(text)
        return value
