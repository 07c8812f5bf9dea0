"""The text that names a call or an argument: a pattern with slots, or a tag's attributes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Final, Literal

from unspool.events import Code, Diagnostic, ToolCall
from unspool.grammars import tags
from unspool.part import Part
from unspool.requests.chat_request import Json
from unspool.stages.calls.reader import Header, Key
from unspool.stages.calls.toolbox import Toolbox

_slots = re.compile(r"\{(name|index|id)\}").split
_READ: Final = {"name": r"[^\n{}]*", "index": "[0-9]+", "id": r'[^\n{}[\]"]*'}
_WRITTEN: Final = {"index": "[0-9]{1,9}", "id": "[A-Za-z0-9_-]{1,40}"}
_odd_character = re.compile(r'[]["]').search
_squashed = re.compile(r"[\W_]+").sub
# Some formats do not escape a quote inside a value. It is one unless the value can end there.
_attribute = re.compile(r'\s*(\w+)\s*=\s*"((?:[^"]|"(?!\s|$|\w+="))*)"').match
_loose_attribute = re.compile(r"""\s*(\w*)\s*=\s*["']?([\w.$@-]+)["']?(?=\s|$)""").match
_TYPES: Final = ("string", "number", "integer", "boolean", "null", "object", "array")


@dataclass(frozen=True)
class Label(Part, ABC):
    """Serves as a call's header, or as an argument's key."""

    @abstractmethod
    def read_header(self, text: str, tools: Toolbox) -> Header | None: ...

    @abstractmethod
    def write_header(self, call: ToolCall, index: int) -> str: ...

    @abstractmethod
    def header_grammar(self, name: str) -> Json: ...

    @abstractmethod
    def read_key(self, text: str) -> Key | None: ...

    @abstractmethod
    def write_key(self, key: str, kind: str) -> str:
        """`kind` is the JSON type of the value."""


@dataclass(frozen=True)
class Pattern(Label):
    """Text with the slots `{name}`, `{index}` (the call's number, from 0) and `{id}`."""

    text: str = "{name}"
    _: KW_ONLY
    is_id: bool = False
    """The whole header is the call's id."""
    variants: Sequence[str] = ()
    """Other right patterns. A grammar allows them."""
    tolerated: Sequence[str] = ()
    """Other patterns that the parser accepts with a diagnostic."""

    def _faults(self) -> Iterator[str]:
        for text in (self.text, *self.variants, *self.tolerated):
            slots = _slots(text)[1::2]
            if "name" not in slots or len(set(slots)) < len(slots):
                yield f"{text!r} must have {{name}}, and no slot twice"

    def read_header(self, text: str, tools: Toolbox) -> Header | None:
        text = text.strip()
        header = self._match(self._right, text)
        is_right = header is not None
        header = header or self._match(self._tolerated, text)
        if header is not None and not is_right:
            slip = Diagnostic(Code.RECOVERED_NAME, "The call's header lacked a part.", text)
            header = Header(header.name, header.id, slip=slip)
        if header is not None and header.name in tools.names():
            return header
        if header is None or not header.name or _odd_character(header.name.strip('"')):
            return self._recovered(text, tools)
        # A name that begins as the pattern does is likely the pattern, mangled.
        is_mangled = not is_right and header.name.startswith(self._prefix[:-1])
        return (self._recovered(text, tools) if is_mangled else None) or header

    def write_header(self, call: ToolCall, index: int) -> str:
        own = self.is_id and self._match([*self._right, *self._tolerated], call.id)
        if own and own.name == call.name:
            return call.id
        values = {"name": call.name, "index": str(index), "id": call.id or f"call{index:05}"}
        return "".join(values[p] if i % 2 else p for i, p in enumerate(_slots(self.text)))

    def header_grammar(self, name: str) -> Json:
        def piece(position: int, text: str) -> str | Json:
            if position % 2 == 0:
                return text
            return name if text == "name" else tags.regex(_WRITTEN[text])

        patterns = (enumerate(_slots(text)) for text in (self.text, *self.variants))
        return tags.any_of(tags.sequence(*(piece(*p) for p in pieces)) for pieces in patterns)

    def read_key(self, text: str) -> Key | None:
        head, _, tail = self.text.partition("{name}")
        fits = text.startswith(head) and text[len(head) :].endswith(tail)
        return Key(text[len(head) :].removesuffix(tail)) if fits else None

    def write_key(self, key: str, kind: str) -> str:
        return self.text.replace("{name}", key)

    @cached_property
    def _prefix(self) -> str:
        return _squashed("", self.text.partition("{")[0]).lower()

    @cached_property
    def _right(self) -> list[re.Pattern[str]]:
        # The longer pattern first, since a bare name matches nearly anything.
        return list(map(_compiled, sorted((self.text, *self.variants), key=len, reverse=True)))

    @cached_property
    def _tolerated(self) -> list[re.Pattern[str]]:
        return list(map(_compiled, self.tolerated))

    def _match(self, patterns: Sequence[re.Pattern[str]], text: str) -> Header | None:
        for pattern in patterns:
            if found := pattern.fullmatch(text):
                id = text if self.is_id else found.groupdict().get("id", "").strip()
                return Header(found["name"].strip(), id)
        return None

    def _recovered(self, text: str, tools: Toolbox) -> Header | None:
        """The one offered tool that a header names, if case and punctuation are ignored."""
        if not self._prefix:
            return None
        mangled, number = _squashed("", text).lower(), "[0-9]*" * ("{index}" in self.text)
        fitting = [
            tool
            for tool in tools.names()
            if re.fullmatch(f"(?:{self._prefix}?)?{_squashed('', tool).lower()}{number}", mangled)
        ]
        return Header(fitting[0], recovered=True) if len(fitting) == 1 else None


def _compiled(text: str) -> re.Pattern[str]:
    pieces = enumerate(_slots(text.strip()))
    return re.compile("".join(f"(?P<{p}>{_READ[p]})" if i % 2 else re.escape(p) for i, p in pieces))


@dataclass(frozen=True)
class Recipient(Pattern):
    """A pattern whose words may come in any order. The one that begins with `to` names the tool.

    A name that lacks the pattern's prefix, as a model's built-in tools do, counts only if the
    request offers it.
    """

    to: str = field(default="to=", kw_only=True)

    def _faults(self) -> Iterator[str]:
        yield from super()._faults()
        if not self.to or self.to not in self.text.partition("{name}")[0]:
            yield f"the text must have {self.to!r} before its name"

    def read_header(self, text: str, tools: Toolbox) -> Header | None:
        bare, slip = text, None
        for token in re.findall(r"<[^<>]+>", self.text):
            bare = bare.replace(token, " ")
            if text.count(token) > self.text.count(token):
                slip = Diagnostic(Code.MISPLACED_MARKER, "A header had a marker twice.", text)
        words = bare.split()
        if sum(word.startswith(self.to) for word in words) > 1:
            slip = Diagnostic(Code.RECOVERED_NAME, "A header had its recipient twice.", text)
        recipients = {word.removeprefix(self.to) for word in words if word.startswith(self.to)}
        others = (word for word in words if not word.startswith(self.to))
        if len(recipients) != 1 or not all(re.fullmatch(r"[\w/-]+", word) for word in others):
            return None
        recipient, prefix = recipients.pop(), self.text.partition("{name}")[0].split(self.to)[-1]
        name = recipient.removeprefix(prefix)
        is_known = recipient.startswith(prefix) or name in tools.names()
        return Header(name, slip=slip) if name and is_known else None


@dataclass(frozen=True, kw_only=True)
class Attributes(Label):
    """The attributes of a tag, as in ` key="city" type="string"`. A field names one of them."""

    name: str = "name"
    index: str | None = None
    """It holds the call's number, from 1."""
    type: str | None = None
    """It holds the value's JSON type."""
    is_string: str | None = None
    """It holds "true" for a string, and "false" for JSON."""
    untyped: Literal["schema", "string"] = "schema"
    """What types a value whose tag does not."""
    escapes: Mapping[str, str] = field(default_factory=dict)
    """The characters that are escaped in an attribute, and how, in the order of writing."""
    last_quote: bool = True
    """False where the marker that ends the tag has it, so that a name may hold ">"."""

    def read_header(self, text: str, tools: Toolbox) -> Header | None:
        attributes, slip = self._read(text)
        name = attributes.pop(self.name, "")
        if attributes.get(self.index or "", "").isdecimal():
            del attributes[self.index or ""]
        return Header(name, slip=slip or _unread(attributes, text)) if name.strip() else None

    def write_header(self, call: ToolCall, index: int) -> str:
        return self._write({self.name: call.name, self.index: str(index + 1)})

    def header_grammar(self, name: str) -> Json:
        head, number, tail = self._write({self.name: name, self.index: "\0"}).rpartition("\0")
        return tags.sequence(head, number and tags.regex("[1-9][0-9]{0,3}"), tail)

    def read_key(self, text: str) -> Key | None:
        attributes, slip = self._read(text)
        if self.name not in attributes:
            return None
        name, typing = attributes.pop(self.name), self.untyped
        stated = {self.type: ("string", _TYPES), self.is_string: ("true", ("true", "false"))}
        for attribute, (for_strings, known) in stated.items():
            if attribute is not None and attribute in attributes:
                word = attributes[attribute]
                if word in known:
                    del attributes[attribute]
                slip = slip or _unread(attributes, text)
                return Key(name, "string" if word == for_strings else "json", slip)
        return Key(name, typing, slip or _unread(attributes, text))

    def write_key(self, key: str, kind: str) -> str:
        stated = "number" if kind == "integer" else kind
        is_string = "true" if kind == "string" else "false"
        return self._write({self.name: key, self.type: stated, self.is_string: is_string})

    def _read(self, text: str) -> tuple[dict[str, str], Diagnostic | None]:
        """Attributes whose values are plain words may have other quotes, or none."""
        if attributes := self._matched(text if self.last_quote else text + '"', _attribute):
            return attributes, None
        slip = Diagnostic(Code.RECOVERED_NAME, "A tag's attributes were not as is usual.", text)
        return self._matched(text, _loose_attribute), slip

    def _matched(
        self, text: str, match: Callable[[str, int], re.Match[str] | None]
    ) -> dict[str, str]:
        """The attributes; none if the tag holds anything else, which would be lost."""
        attributes, pos = dict[str, str](), 0
        while (found := match(text, pos)) and (name := found[1] or self.name) not in attributes:
            value, pos = found[2], found.end()
            for character, escape in reversed(list(self.escapes.items())):
                value = value.replace(escape, character)
            attributes[name] = value
        return {} if text[pos:].strip() else attributes

    def _write(self, attributes: Mapping[str | None, str]) -> str:
        text = ""
        for name, value in attributes.items():
            for character, escape in self.escapes.items():
                value = value.replace(character, escape)
            text += "" if name is None else f' {name}="{value}"'
        return text if self.last_quote else text[:-1]


def _unread(attributes: Mapping[str, str], text: str) -> Diagnostic | None:
    message = "A tag had an attribute, or a value of one, that has no meaning."
    return Diagnostic(Code.STRAY_TEXT, message, text) if attributes else None
