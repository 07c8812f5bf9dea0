"""The value streamer: the strings in a call's arguments, decoded as they are written."""

import json
import re
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import Final, TypeAlias

from unspool.events import ArgumentsDelta, CallAborted, CallEnd, Frame, ValueDelta

Path: TypeAlias = tuple[str | int, ...]

_STRUCTURE: Final = re.compile(r'["{}\[\],]')
"""Numbers, literals, colons and whitespace have no bearing on a path."""
_WHOLE_CHARACTERS: Final = re.compile(r'(?:[^"\\]+|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*')
_UNFINISHED_ESCAPE: Final = re.compile(r"(?:\\(?:u[0-9a-fA-F]{0,3})?)?")
_ESCAPE_LENGTH: Final = len(r"\ud83d")
_decode: Final = json.JSONDecoder(strict=False).raw_decode


@dataclass(slots=True)
class _Container:
    """An open object or array."""

    place: str | int | None
    """The current key or index. None in an object whose next string is a key."""
    repeated: bool = False
    """Whether the current value lies, at any depth, under a key that came before."""
    keys: set[str] = field(default_factory=set)


class StringReader:
    """Reads each character once, but for an escape that a fragment leaves unfinished.

    It does not validate, and never raises: it falls silent where it cannot follow the text.
    """

    def __init__(self) -> None:
        self._containers: list[_Container] = []
        self._in_string = False
        self._lost = False
        self._held = ""
        """An unfinished escape, or the first half of a surrogate pair, or both."""
        self._key: list[str] = []
        self._path: Path = ()
        """That of the open string, once a piece of it has been given out."""

    def feed(self, fragment: str) -> Iterator[tuple[Path, str]]:
        """The pieces of values in `fragment`, with their paths. Only an empty value gives ""."""
        text, self._held, pos = self._held + fragment, "", 0
        while pos < len(text) and not self._lost:
            if not self._in_string:
                found = _STRUCTURE.search(text, pos)
                if found is None:
                    return
                self._follow(found.group())
                pos = found.end()
                continue
            piece, pos = self._read_string(text, pos)
            closed = not self._in_string
            container = self._containers[-1]
            if container.place is None:
                self._key.append(piece)
                if closed:
                    self._enter_key(container)
            elif not container.repeated and (piece or (closed and not self._path)):
                self._path = self._path or tuple(
                    outer.place for outer in self._containers if outer.place is not None
                )
                yield self._path, piece

    def _follow(self, char: str) -> None:
        """Take account of a character that gives the text its structure."""
        containers = self._containers
        if char in "{[":
            repeated = bool(containers) and containers[-1].repeated
            containers.append(_Container(None if char == "{" else 0, repeated))
        elif not containers:
            self._lost = True
        elif char == '"':
            self._in_string, self._path = True, ()
        elif char == ",":
            place = containers[-1].place
            containers[-1].place = place + 1 if isinstance(place, int) else None
        else:
            containers.pop()

    def _read_string(self, text: str, start: int) -> tuple[str, int]:
        """Decode as much of the open string as is certain, and say where to read on."""
        end = _WHOLE_CHARACTERS.match(text, start).end()  # type: ignore[union-attr]  # always matches
        piece = text[start:end]
        if "\\" in piece:
            piece = _decode(f'"{piece}"')[0]
        if text.startswith('"', end):
            self._in_string = False
            return piece, end + 1
        if not _UNFINISHED_ESCAPE.fullmatch(text, end):
            self._lost = True
        elif "\ud800" <= piece[-1:] <= "\udbff" and piece[-1] != text[end - 1]:
            # The last escape opens a surrogate pair, which the next one may complete.
            piece, self._held = piece[:-1], text[end - _ESCAPE_LENGTH :]
        else:
            self._held = text[end:]
        return piece, len(text)

    def _enter_key(self, container: _Container) -> None:
        container.place = key = "".join(self._key)
        self._key.clear()
        inherited = len(self._containers) > 1 and self._containers[-2].repeated
        container.repeated = inherited or key in container.keys
        container.keys.add(key)


async def stream_values(frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
    """After each `ArgumentsDelta`, add a `ValueDelta` for each string value that it extends.

    Every event is forwarded. The pieces with one index and one path, joined, are that value.
    """
    readers: dict[int, StringReader] = defaultdict(StringReader)
    async for frame in frames:
        out: Frame = []
        for event in frame:
            out.append(event)
            if type(event) is ArgumentsDelta:
                for path, text in readers[event.index].feed(event.text):
                    out.append(ValueDelta(event.index, path, text))
            elif (type(event) is CallEnd or type(event) is CallAborted) and event.index is not None:
                readers.pop(event.index, None)
        yield out
