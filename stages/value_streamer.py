"""The value streamer: a call's arguments and a JSON answer, decoded as they are written."""

import json
import re
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass, field
from typing import Any, Final

from unspool.events import (
    AnswerDelta,
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    ContentDelta,
    Finish,
    Frame,
    ValueDelta,
    ValueSet,
)
from unspool.events.stream import NATURAL_REASONS

_NOT_SPACE: Final = re.compile(r"[^ \t\r\n]")
_END_OF_WORD: Final = re.compile(r"[ \t\r\n,\]}]")
_WORD_STARTS: Final = "-0123456789tfn"
_VALUE_STARTS: Final = '"{[' + _WORD_STARTS
_WHOLE_CHARACTERS: Final = re.compile(r'(?:[^"\\]+|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*')
_UNFINISHED_ESCAPE: Final = re.compile(r"(?:\\(?:u[0-9a-fA-F]{0,3})?)?")
_ESCAPE_LENGTH: Final = len(r"\ud83d")
_decode: Final = json.JSONDecoder(strict=False).raw_decode

_DEEPEST: Final = 1000
"""Each event carries its path, so depth has a cost. `json.loads` gives up near here too."""
_TELLING_LENGTH: Final = 32
"""Prose may begin with `[1]`, but hardly with an array that is still open after so much text."""


@dataclass(slots=True)
class _Container:
    """An open object or array."""

    place: str | int | None
    """The current key or index. None in an object whose next string is a key."""
    repeated: bool = False
    """Whether the current value lies, at any depth, under a key that came before."""
    keys: set[str] = field(default_factory=set)


class _JsonReader:
    """Reads the arguments of the call with this index; with None, the answer.

    It reads each character once, but for an escape that a fragment leaves unfinished. It never
    raises: it falls silent where the text stops being JSON.
    """

    def __init__(self, index: int | None) -> None:
        self._index = index
        self._events: Frame = []  # those that have not left yet
        self._may_be_prose = index is None
        self._length = 0  # of the text before the current fragment
        self._containers: list[_Container] = []
        self._expected = _VALUE_STARTS  # the characters that may come next, between tokens
        self._in_string = self._in_word = self._lost = False
        self._held = ""
        """An unfinished escape, or the first half of a surrogate pair, or both."""
        self._parts: list[str] = []
        """The token so far, if it is used whole: a key, a word, or a repeated key's string."""
        self._path: tuple[str | int, ...] = ()  # of the latest value
        self._has_piece = False  # a piece of the open string has been given

    def feed(self, fragment: str) -> Frame:
        """The events for all that `fragment` makes certain."""
        self._length -= len(self._held)
        text, self._held, pos = self._held + fragment, "", 0
        while pos < len(text) and not self._lost:
            if self._in_string:
                piece, pos = self._read_string(text, pos)
                self._take_piece(piece)
            elif self._in_word:
                pos = self._read_word(text, pos)
            elif found := _NOT_SPACE.search(text, pos):
                self._follow(found.group())
                pos = found.start() if self._in_word else found.end()
            else:
                break
            if self._may_be_prose and self._containers and not (self._lost or self._in_word):
                self._may_be_prose = self._length + pos < _TELLING_LENGTH
        self._length += len(text)
        if self._may_be_prose:
            return []
        events, self._events = self._events, []
        return events

    def finish(self, is_natural: bool) -> Frame:
        """The events of an answer that only its end shows to be JSON."""
        if is_natural and self._in_word and not self._containers:
            self._read_word(" ", 0)
        is_open = self._containers or self._in_string or self._in_word
        return [] if is_open or self._lost else self._events

    def _follow(self, char: str) -> None:
        """Take account of the first character of a token."""
        containers = self._containers
        if char not in self._expected or len(containers) > _DEEPEST:
            self._lost = True
        elif char == ":":
            self._expected, self._may_be_prose = _VALUE_STARTS, False
        elif char == ",":
            place = containers[-1].place
            containers[-1].place = place + 1 if isinstance(place, int) else None
            self._expected = _VALUE_STARTS if isinstance(place, int) else '"'
        elif char in "]}":
            containers.pop()
            self._end_value()
        elif containers and containers[-1].place is None:
            self._in_string = True
        else:
            self._begin_value(char)

    def _begin_value(self, char: str) -> None:
        self._path = tuple(outer.place for outer in self._containers if outer.place is not None)
        self._in_string, self._in_word, self._has_piece = char == '"', char in _WORD_STARTS, False
        if char in "{[":
            is_object = char == "{"
            self._set({} if is_object else [])
            self._containers.append(_Container(None if is_object else 0, self._is_repeated))
            self._expected = '"}' if is_object else _VALUE_STARTS + "]"

    def _end_value(self) -> None:
        if self._containers:
            self._expected = ",]" if isinstance(self._containers[-1].place, int) else ",}"
        else:
            self._expected = ""

    @property
    def _is_repeated(self) -> bool:
        return bool(self._containers) and self._containers[-1].repeated

    def _set(self, value: Any) -> None:
        self._events.append(ValueSet(self._index, self._path, value))

    def _whole_token(self) -> str:
        token, self._parts = "".join(self._parts), []
        return token

    def _read_word(self, text: str, start: int) -> int:
        """A number, `true`, `false` or `null` is whole only when something follows it."""
        end = found.start() if (found := _END_OF_WORD.search(text, start)) else len(text)
        self._parts.append(text[start:end])
        if found:
            self._in_word = False
            self._end_value()
            try:
                self._set(json.loads(self._whole_token()))
            except ValueError:
                self._lost = True
        return end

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

    def _take_piece(self, piece: str) -> None:
        closed = not self._in_string
        if self._containers and self._containers[-1].place is None:
            self._parts.append(piece)
            if closed:
                self._enter_key(self._containers[-1])
            return
        if self._is_repeated:  # pieces would be joined to those of the value that it replaces
            self._parts.append(piece)
            if closed:
                self._set(self._whole_token())
        elif piece or (closed and not self._has_piece):
            self._has_piece = True
            if self._index is None:
                self._events.append(AnswerDelta(self._path, piece))
            else:
                self._events.append(ValueDelta(self._index, self._path, piece))
        if closed:
            self._end_value()

    def _enter_key(self, container: _Container) -> None:
        container.place = key = self._whole_token()
        self._expected = ":"
        inherited = len(self._containers) > 1 and self._containers[-2].repeated
        container.repeated = inherited or key in container.keys
        container.keys.add(key)


async def stream_values(frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
    """After each fragment of a call's arguments or of a JSON answer, add the values that it holds.

    Every event is forwarded. `ValueBuilder` makes the objects so far of what is added.
    """
    answer = _JsonReader(None)
    calls: dict[int, _JsonReader] = {}
    async for frame in frames:
        out: Frame = []
        for event in frame:
            if type(event) is Finish:
                out += answer.finish(event.reason in NATURAL_REASONS and not event.stop)
            out.append(event)
            if type(event) is ContentDelta:
                out += answer.feed(event.text)
            elif type(event) is ArgumentsDelta:
                if event.index not in calls:
                    calls[event.index] = _JsonReader(event.index)
                out += calls[event.index].feed(event.text)
            elif (type(event) is CallEnd or type(event) is CallAborted) and event.index is not None:
                calls.pop(event.index, None)
        yield out
