"""Reads calls that are one JSON object, which holds both the name and the arguments."""

import json

from unspool.events import Code, Diagnostic, Marker, Role
from unspool.events.lexical import JSON
from unspool.stages.calls.json_text import JSON_SPACE, JsonArguments, invalid_json, quote
from unspool.stages.calls.reader import Reader, malformed, over_limit
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.limits import Limits

_ARGUMENTS = ("arguments", "parameters")
_MEMBERS = (*_ARGUMENTS, "name", "id", "type")


class EnvelopeReader(Reader):
    """With `bare`, an object that no marker announces is a call only once it shows itself one."""

    def __init__(self, tools: Toolbox, limits: Limits, *, bare: bool = False) -> None:
        super().__init__(tools, limits)
        self._bare = bare
        self._buffer: list[str] = []
        self._key: str | None = None  # of the member whose value is being read
        self._seen: set[str] = set()
        self._name: str | None = None
        self._arguments: JsonArguments | None = None
        self._streaming = self._whole = False

    @property
    def whole(self) -> bool:
        return self._whole

    def open(self, marker: Marker) -> None:
        self.tentative = self._bare and not marker.text.strip(JSON_SPACE + ",;")

    def text(self, text: str, channel: str) -> str:
        if self._streaming and self._arguments is not None:
            return self._arguments.text(text)
        self._buffer.append(text)
        return ""

    def marker(self, marker: Marker) -> str:
        role, char = marker.role, marker.text
        if self._streaming and self._arguments is not None:
            if role != Role.PUNCTUATION:
                return self._arguments.marker(marker)
            self._streaming, self._arguments.whole = False, True
        elif role in (Role.JSON_INVALID, Role.TOO_DEEP):
            JsonArguments(self).marker(marker)  # raises what fits
        elif marker.channel != JSON or role not in (
            Role.PUNCTUATION,
            Role.CONTROL_CHARACTER,
            Role.JSON_END,
        ):
            if not self._whole or self._take().strip():
                raise invalid_json()
        elif role == Role.JSON_END or char == ",":
            self._end_member(self._take())
            self._whole = role == Role.JSON_END
        elif char == ":":
            self._begin_member(self._take().removeprefix("{"))
        elif char == "{" and self._key in _ARGUMENTS:
            self._buffer.clear()
            self._arguments, self._streaming = JsonArguments(self), True
            self._announce()
            return self._arguments.text(char)
        else:
            self._buffer.append(char)
        return ""

    def close(self) -> str:
        if self.name is None:
            raise malformed("The call names no tool.")
        if self._arguments is None and not self._seen <= set(_MEMBERS):
            raise malformed("The call has its arguments under some other name.")
        return "{}" if self._arguments is None else self._arguments.close()

    def _take(self) -> str:
        text = "".join(self._buffer).strip(JSON_SPACE)
        self._buffer.clear()
        return text

    def _begin_member(self, text: str) -> None:
        self._key = key = json.loads(text, strict=False)
        slot = "arguments" if key in _ARGUMENTS else key
        if self.tentative and (key not in _MEMBERS or self.tools.offered == frozenset()):
            raise malformed("The object is no call.")
        if slot in self._seen:
            raise malformed("The call has one of its members twice.")
        self._seen.add(slot)

    def _end_member(self, text: str) -> None:
        key, self._key = self._key, None
        value = json.loads(text, strict=False) if text.startswith('"') else None
        if key in _ARGUMENTS:
            if self._arguments is None:
                raise invalid_json()
        elif key == "name":
            if not value:
                raise malformed("The call names no tool.")
            if len(value) > self.limits.header_chars:
                raise over_limit("header_chars", self.limits.header_chars)
            self._name = value
            self._announce()
        elif key == "id" and value:
            self.id = value if self.name is None else ""  # once announced, the call has an id
        elif key is not None and (key, value) != ("type", "function"):
            if self.tentative:
                raise malformed("The object is no call.")
            message = "A call had a member that is neither its name nor its arguments."
            self.notes.append(Diagnostic(Code.STRAY_TEXT, message, f"{quote(key)}: {text}"))

    def _announce(self) -> None:
        if self._name is not None and (self._arguments is not None or not self.tentative):
            self.name, self.tentative = self._name, False
