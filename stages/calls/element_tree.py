"""Writes well-nested elements as JSON, piece by piece, typed by the schema at each depth."""

from dataclasses import dataclass, field
from typing import Final

from msgspec.structs import replace

from unspool.events import Code, Diagnostic
from unspool.stages.calls.json_text import mended, quote, repeated_alike, repeated_argument
from unspool.stages.calls.reader import BadCall, Found, malformed, over_limit
from unspool.stages.calls.shapes import Schema
from unspool.stages.calls.values import TELLING_CHARS, may_be_json, type_value, untyped_value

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
