"""Read calls whose arguments are JSON: after a header, or inside an object with the name.

The lexer reports the punctuation of such an envelope as markers, so each member's key and value
arrive as plain text between them. Only the arguments are streamed; the rest is small.
"""

import json
from collections.abc import Mapping
from typing import Final, Literal, TypeAlias

from unspool.events import Code, Diagnostic, Marker, Role
from unspool.events.lexical import HEADER, JSON, JSON_ROLES
from unspool.stages.calls.json_text import JSON_SPACE, JsonArguments, invalid_json, quote
from unspool.stages.calls.reader import (
    Found,
    Header,
    Reader,
    ReadHeader,
    Spell,
    header_from,
    malformed,
    over_limit,
    withheld,
)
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

    def spelling(self, channel: str) -> Spell | None:
        return self._arguments.spelling() if channel == JSON else withheld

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


Members: TypeAlias = Mapping[str, Literal["name", "arguments", "id", "type"]]
"""What each key of the object stands for."""

_OTHER_SHAPE: Final = Diagnostic(Code.IRREGULAR_SYNTAX, "A call was JSON, and not as is usual.")


class EnvelopeReader(Reader):
    """With `bare`, an object that no marker announces is a call only once it shows itself one."""

    def __init__(
        self,
        tools: Toolbox,
        limits: Limits,
        opening: Marker,
        *,
        members: Members,
        bare: bool,
        is_a_slip: bool,
    ) -> None:
        self._tools, self._limits, self._members = tools, limits, members
        self.unannounced = bare and not opening.text.strip(JSON_SPACE + ",;")
        self._slip = _OTHER_SHAPE if is_a_slip else None
        self._buffer: list[str] = []
        self._key: str | None = None  # of the member whose value is being read
        self._seen: set[str] = set()
        self._name, self._id = "", ""
        self._arguments: JsonArguments | None = None
        self._named = self._streaming = self._whole = False

    @property
    def whole(self) -> bool:
        return self._whole and not "".join(self._buffer).strip()

    @property
    def _tentative(self) -> bool:
        return self.unannounced and not self._named

    def text(self, text: str, channel: str) -> str:
        if self._streaming and self._arguments is not None:
            return self._arguments.text(text)
        self._buffer.append(text)
        return ""

    def spelling(self, channel: str) -> Spell | None:
        return self._arguments.spelling() if self._streaming and self._arguments else withheld

    def marker(self, marker: Marker) -> Found:
        role, char = marker.role, marker.text
        if self._streaming and self._arguments is not None:
            if role == Role.PUNCTUATION:
                self._streaming, self._arguments.whole = False, True
            else:
                yield from self._arguments.marker(marker)
        elif role == Role.TOO_DEEP:
            raise over_limit("nesting", self._limits.nesting)
        elif role == Role.UNESCAPED:  # only arguments may hold a literal backslash
            raise invalid_json()
        elif marker.channel != JSON or role not in JSON_ROLES:
            if not self._whole or self._take().strip():
                raise invalid_json()
        elif role == Role.JSON_END or char == ",":
            yield from self._end_member(self._take())
            self._whole = role == Role.JSON_END
        elif char == ":":
            self._begin_member(self._take().removeprefix("{"))
        elif char == "{" and self._members.get(self._key or "") == "arguments":
            self._buffer.clear()
            self._arguments, self._streaming = JsonArguments(self._limits.nesting), True
            yield from self._header()
            yield self._arguments.text(char)
        else:
            self._buffer.append(char)

    def close(self) -> Found:
        if not self._named:
            raise malformed("The call names no tool.")
        if self._arguments is not None:
            yield from self._arguments.close()
        elif self._seen <= set(self._members.values()):
            yield "{}"
        else:
            raise malformed("The call has its arguments under some other name.")

    def _take(self) -> str:
        text = "".join(self._buffer).strip(JSON_SPACE)
        self._buffer.clear()
        return text

    def _begin_member(self, text: str) -> None:
        self._key = key = json.loads(text, strict=False)
        member = self._members.get(key)
        if self._tentative and (not member or "\\" in text or self._tools.offered == frozenset()):
            raise malformed("The object is no call.")
        if (member or text) in self._seen:
            raise malformed("The call has one of its members twice.")
        self._seen.add(member or text)

    def _end_member(self, text: str) -> Found:
        key, self._key = self._key, None
        if key is None:
            return
        member = self._members.get(key)
        value = json.loads(text, strict=False) if text.startswith('"') else None
        if member == "arguments":
            if self._arguments is None and value is not None:
                self._arguments = JsonArguments(self._limits.nesting)
                unwrapped = list(self._arguments.unwrap(value))
                yield from self._header()
                yield from unwrapped
            elif self._arguments is None:
                raise invalid_json()
        elif member == "name":
            if not value:
                raise malformed("The call names no tool.")
            if len(value) > self._limits.header_chars:
                raise over_limit("header_chars", self._limits.header_chars)
            self._name = value
            yield from self._header()
        elif member == "id" and value:
            self._id = value  # too late, if the call has been announced
        elif (member, value) != ("type", "function"):
            if self._tentative:
                raise malformed("The object is no call.")
            message = "A call had a member that is neither its name nor its arguments."
            yield Diagnostic(Code.STRAY_TEXT, message, f"{quote(key)}: {text}")

    def _header(self) -> Found:
        if self._name and not self._named and (self._arguments or not self.unannounced):
            self._named = True
            yield Header(self._name, self._id, slip=self._slip)
