"""Reads calls whose arguments are nested elements: it pairs their tags, for an `ElementTree`.

A tag that is missing or doubled is mended only where the tool's schema leaves one reading. A wrong
guess leaves a later closing tag without its element, and that aborts the call.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Final

from msgspec.structs import replace

from unspool.events import Code, Diagnostic, Marker, Role
from unspool.events.lexical import KEY, VALUE
from unspool.stages.calls.json_text import mended, quote, repeated_alike, repeated_argument
from unspool.stages.calls.reader import (
    BadCall,
    Found,
    Reader,
    ReadHeader,
    header_from,
    malformed,
    over_limit,
)
from unspool.stages.calls.shapes import Schema
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.calls.values import TELLING_CHARS, may_be_json, type_value, untyped_value
from unspool.stages.limits import Limits

_CONTAINERS: Final = frozenset({"array", "object"})


@dataclass(slots=True)
class Element:
    """An element that is open. The outermost stands for the arguments themselves."""

    key: str
    schema: Schema
    start: int
    """Where its value begins among the pieces of JSON."""
    is_text: bool = False
    """Any text in it is a string, and so can leave as it comes."""
    repeats: bool = False
    """Its object already has its key."""
    kind: str | None = None
    """Once it shows: text, object or array; or "either" while its one child is an item."""
    parts: list[str] = field(default_factory=list)
    count: int = 0
    given: dict[str, slice] = field(default_factory=dict)
    """The keys of the children that have closed, and the pieces of their values."""

    @property
    def is_container(self) -> bool:
        """Whether the schema allows it an array or an object, and no text."""
        types = self.schema.kinds.types - {"null"}
        return bool(types) and types <= _CONTAINERS

    def may_be(self, kind: str) -> bool:
        types = self.schema.kinds.types
        return not types or kind in types or "any" in types


class ElementTree:
    """Writes well-nested elements as JSON, piece by piece, typed by the schema at each depth."""

    def __init__(self, parameters: Schema, item: str, nesting: int) -> None:
        self._item, self._nesting = item, nesting
        self.open = [Element("", parameters, 0, kind="object")]
        self._pieces = ["{"]
        self._taken = 0
        self._holds = 0  # open elements whose pieces may yet be changed

    def take(self) -> str:
        """The JSON that is settled, and has not been taken."""
        if self._holds:
            return ""
        start, self._taken = self._taken, len(self._pieces)
        return "".join(self._pieces[start:])

    def text(self, text: str) -> None:
        element = self.open[-1]
        element.parts.append(text)
        if element.kind == "text" and element.is_text:
            self._pieces.append(quote(text)[1:-1])
        elif text.strip():  # until now it may have been the indentation of a child
            element.kind = "text"
            if not element.schema.kinds.types:
                start = "".join(part[:TELLING_CHARS] for part in element.parts[:TELLING_CHARS])
                element.is_text = start.startswith(("[", "{")) or not may_be_json(start)
            if element.is_text:
                self._pieces.append(quote("".join(element.parts))[:-1])

    def begin(self, key: str) -> Found:
        parent = self.open[-1]
        if parent.kind is None:
            yield from self._begin_container(parent, key)
        elif parent.kind == "either":
            self._settle(parent, "array" if key == self._item else "object")
        elif parent.kind == "text" or (parent.kind == "array" and key != self._item):
            raise malformed("An element stood where none can.")

        head, schema = ", " * bool(parent.count), parent.schema.member(key)
        repeats = parent.kind == "object" and key in parent.given
        if parent.kind == "array":
            schema = parent.schema.item(parent.count)
        elif parent.kind == "either":
            schema = Schema([*parent.schema.item(0).shapes, *schema.shapes])
        else:
            head += f"{quote(key)}: "
        self._holds += repeats
        self._pieces.append(head)
        parent.count += 1
        is_text = schema.kinds.types - _CONTAINERS == {"string"}
        self.open.append(Element(key, schema, len(self._pieces), is_text, repeats))

    def end(self) -> Found:
        element = self.open[-1]
        if element.kind == "either":
            self._settle(element, "object" if self._item in element.schema.keys else "array")
        if element.kind in _CONTAINERS:
            self._pieces.append("]" if element.kind == "array" else "}")
        elif element.kind == "text" and element.is_text:
            self._pieces.append('"')
        else:
            yield from self._write_leaf(element)
        self.open.pop()
        given, value = self.open[-1].given, slice(element.start, len(self._pieces))
        if not element.repeats:
            given[element.key] = value
            return
        if "".join(self._pieces[value]) != "".join(self._pieces[given[element.key]]):
            raise repeated_argument()
        del self._pieces[element.start - 1 :]
        self._holds -= 1
        yield repeated_alike(element.key)

    def _begin_container(self, element: Element, first_key: str) -> Found:
        self._check_depth()
        is_array, is_object = element.may_be("array"), element.may_be("object")
        if first_key != self._item or (is_object and not is_array):
            element.kind = "object"
        else:
            element.kind = "either" if is_object else "array"
        self._holds += element.kind == "either"
        self._pieces.append("{" if element.kind == "object" else "[")
        if element.kind != "either" and not element.may_be(element.kind):
            message = "A value is not of its declared type, and was kept as it was written."
            yield Diagnostic(Code.MISTYPED_VALUE, message, element.key)

    def _settle(self, element: Element, kind: str) -> None:
        element.kind, self._holds = kind, self._holds - 1
        if kind == "object":
            self._pieces[element.start] = f"{{{quote(self._item)}: "

    def _check_depth(self) -> None:
        if len(self.open) > self._nesting:
            raise over_limit("nesting", self._nesting)

    def _write_leaf(self, element: Element) -> Found:
        text, kinds = "".join(element.parts), element.schema.kinds
        typed: str | None
        if element.kind is None and (typed := _blank_value(text, element.schema)):
            if typed in ("[]", "{}"):
                self._check_depth()
        elif not kinds.types or "any" in kinds.types:
            # A container would have been written as elements.
            is_text = text.startswith(("[", "{")) or text in kinds.words
            typed = quote(text) if is_text else untyped_value(text, self._nesting)
        elif "string" in kinds.types:
            typed = type_value(text, replace(kinds, types=kinds.types - _CONTAINERS), self._nesting)
        else:
            text, slips = mended(text, self._nesting)
            yield from slips
            try:
                typed = type_value(text, kinds, self._nesting - len(self.open) + 2)
            except BadCall:  # its message gives the remaining depth, and not the limit
                raise over_limit("nesting", self._nesting) from None
            if typed is not None and typed[0] in "[{":
                yield Diagnostic(Code.IRREGULAR_SYNTAX, "A value had JSON in place of elements.")
        if typed is None:
            message = "A value is not of its declared type, and was kept as a string."
            yield Diagnostic(Code.MISTYPED_VALUE, message, text)
        self._pieces.append(typed or quote(text))


def _blank_value(text: str, schema: Schema) -> str | None:
    """An element with nothing in it is the first of these that fits: a string, [], {} or null."""
    shapes = schema.shapes
    strings = (shape for shape in shapes if shape.kind == "string")
    if "any" in schema.kinds.types or any(
        text in shape.constants if shape.constants else shape.admits(text) for shape in strings
    ):
        return quote(text)
    if any(shape.kind == "array" and shape.admits([]) for shape in shapes):
        return "[]"
    if any(s.kind == "object" and not (s.required or s.needs_any_key) for s in shapes):
        return "{}"
    others = {"null": "null", "string": quote(text), "array": "[]", "object": "{}"}
    return next((value for kind, value in others.items() if kind in schema.kinds.types), None)


class NestedReader(Reader):
    def __init__(
        self,
        tools: Toolbox,
        limits: Limits,
        opening: Marker,
        *,
        read_header: ReadHeader,
        item: str,
        reserved: Collection[str],
    ) -> None:
        """The closing tag of a `reserved` key cannot be told from the end of the call."""
        self._tools, self._nesting, self._read_header = tools, limits.nesting, read_header
        self._item, self._reserved = item, reserved
        self._tree: ElementTree | None = None  # until the header is read
        self._buffer: list[str] = []  # text outside values
        self._in_tag = False
        self._loose = ""  # text that stood between the last two tags, in no value
        self._just_closed: str | None = None
        self._has_guessed = False

    @property
    def whole(self) -> bool:
        if self._tree is None or self._in_tag or "".join(self._buffer).strip():
            return False
        root, *others = self._tree.open
        return not others and all(key in root.given for key in root.schema.required)

    def text(self, text: str, channel: str) -> str:
        if channel == VALUE and self._tree is not None:
            self._tree.text(text)
            return self._tree.take()
        self._buffer.append(text)
        return ""

    def marker(self, marker: Marker) -> Found:
        text = "".join(self._buffer)
        self._buffer.clear()
        self._in_tag = marker.next_channel == KEY
        if self._tree is None:
            header = header_from(text, self._read_header, self._tools)
            self._tree = ElementTree(self._tools.schema(header.name), self._item, self._nesting)
            yield header
        elif marker.role == Role.NO_OPENER:
            if text.strip():
                raise malformed("A marker stood inside the call.")
            yield Diagnostic(Code.MISPLACED_MARKER, "A marker began no tag.", marker.text)
        elif marker.channel != KEY:
            self._loose = text if text.strip() else ""
        elif marker.role == Role.KEY_END:
            yield from self._opening_tag(self._tree, self._key_from(text))
            yield self._tree.take()
        elif marker.role == Role.ELEMENT_CLOSE:
            yield from self._closing_tag(self._tree, self._key_from(text))
            yield self._tree.take()
        else:
            raise malformed("An element's tag was never closed.")

    def close(self) -> Found:
        assert self._tree is not None  # the marker that ends a call ends its header too
        self._refuse_loose_text()
        while len(self._tree.open) > 1:
            yield from self._end_unclosed(self._tree)
        yield self._tree.take() + "}"

    def _key_from(self, text: str) -> str:
        if "\n" in text or text in self._reserved:
            raise malformed("An element has no key that can be read.")
        return text

    def _opening_tag(self, tree: ElementTree, key: str) -> Found:
        self._refuse_loose_text()
        self._just_closed = None
        element = tree.open[-1]
        if len(tree.open) > 1 and not self._may_hold(element, key):
            if key == element.key and element.kind is None and not element.parts:
                self._has_guessed = True
                yield Diagnostic(Code.MISPLACED_MARKER, "An opening tag was doubled.", key)
                return
            if self._awaits(tree.open[-2], key) and key not in element.schema.keys:
                yield from self._end_unclosed(tree)
        yield from tree.begin(key)

    def _closing_tag(self, tree: ElementTree, key: str) -> Found:
        just_closed, self._just_closed = self._just_closed, key
        if self._loose:
            yield from self._unopened(tree, key)
        elif len(tree.open) == 1 or key != tree.open[-1].key:
            is_open = any(element.key == key for element in tree.open[1:])
            if is_open == (key == just_closed) or (not is_open and self._has_guessed):
                raise malformed("A closing tag fits no element that is open.")
            if not is_open:
                yield Diagnostic(Code.MISPLACED_MARKER, "A closing tag was doubled.", key)
                return
            while tree.open[-1].key != key:
                yield from self._end_unclosed(tree)
        yield from tree.end()

    def _unopened(self, tree: ElementTree, key: str) -> Found:
        """Text and a closing tag make an element, if it is plain where the text begins."""
        text, parent = self._loose, tree.open[-1]
        may_hold_more = text[0].isspace() or key in text  # indentation, or the remains of the tag
        if may_hold_more or key == parent.key or not self._awaits(parent, key):
            self._refuse_loose_text()
        self._loose, self._has_guessed = "", True
        yield Diagnostic(Code.MISSING_MARKER, "An element lacked its opening tag.")
        yield from tree.begin(key)
        tree.text(text)

    def _end_unclosed(self, tree: ElementTree) -> Found:
        """End the innermost element, unless a child of it may have been meant to follow it."""
        *outer, element = tree.open
        for key in element.given:
            is_own = element.kind == "array" or key in element.schema.keys
            if not is_own or any(self._awaits(other, key) for other in outer):
                raise malformed("Where an element ends cannot be told.")
        # An empty element may be a lost value, or its elder sibling's closing tag with no slash.
        is_unclear = element.kind is None and (
            not element.is_container or element.key in outer[-1].given
        )
        # Text that holds the key may hold the remains of the closing tag.
        if is_unclear or element.key in "".join(element.parts):
            raise malformed("Where a value ends cannot be told.")
        self._has_guessed = True
        yield Diagnostic(Code.MISSING_MARKER, "An element lacked its closing tag.")
        yield from tree.end()

    def _may_hold(self, element: Element, key: str) -> bool:
        if element.kind in ("text", "array"):
            return element.kind == "array" and key == self._item
        declared = element.schema.keys
        is_member = element.may_be("object") and (key in declared or not declared)
        return is_member or (key == self._item and element.may_be("array"))

    def _awaits(self, element: Element, key: str) -> bool:
        """Whether the schema has a place for `key` among the element's children."""
        if element.kind in ("array", "either") and key == self._item:
            return True
        return key in element.schema.keys and key not in element.given

    def _refuse_loose_text(self) -> None:
        if self._loose:
            raise malformed("Text stood inside the call, outside any value.")
