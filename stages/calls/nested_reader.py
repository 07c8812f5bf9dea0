"""Reads calls whose arguments are nested elements: it pairs their tags, for an `ElementTree`.

A tag that is missing or doubled is mended only where the tool's schema leaves one reading. A wrong
guess leaves a later closing tag without its element, and that aborts the call.
"""

from collections.abc import Collection

from unspool.events import Code, Diagnostic, Marker, Role
from unspool.events.lexical import KEY, VALUE
from unspool.stages.calls.element_tree import Element, ElementTree
from unspool.stages.calls.reader import Found, Reader, ReadHeader, header_from, malformed
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.limits import Limits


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
