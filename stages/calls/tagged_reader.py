"""Reads calls whose arguments are keys and raw values between markers.

The lexer mends the slips that syntax alone can settle. Those that take the tool's declared keys
are settled here: above all whether the start of an argument, inside a value, is the next argument
or just text.

A value that quotes the start of an argument also seems to end at that argument's closing marker.
What follows gives it away: a key that the tool lacks, or a closing marker too many.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from unspool.events import Code, Diagnostic, Marker, Role
from unspool.events.lexical import GAP, HEADER, JSON, KEY, VALUE
from unspool.stages.calls.json_text import (
    JsonArguments,
    escaped,
    mended,
    quote,
    repeated_alike,
    repeated_argument,
)
from unspool.stages.calls.reader import (
    BadCall,
    Found,
    Header,
    Key,
    Reader,
    ReadHeader,
    ReadKey,
    Spell,
    dropped,
    header_from,
    malformed,
    withheld,
)
from unspool.stages.calls.shapes import NOT_TEXT, ONE_KIND, Kinds
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.calls.values import TELLING_CHARS, may_be_json, type_value
from unspool.stages.limits import Limits

_is_word = re.compile(r"[\w.$@-]+").fullmatch
_only_tags = re.compile(r"(?:\s*+<[^<>]*+>(?:\w++<[^<>]*+>)?+)*+\s*+").fullmatch
_last_closing_tag = re.compile(r"</([^<>\s]{1,64})>\s*\Z").search
_word_and_more = re.compile(r"\s*([\w.$@-]+)[\s:=<]").match
_BEFORE_A_MENTION: Final = tuple(" `'\"(")
_STATED_KINDS: Final = {"string": ONE_KIND["string"], "json": NOT_TEXT}


@dataclass(slots=True)
class _Value:
    """The value that is open."""

    key: str
    kinds: Kinds
    is_guessed: bool
    """A marker was missing where it began, so another slip leaves its extent unknown."""
    is_bracketed: bool = False
    """The marker that began it took in an opening bracket."""
    quotes: bool = False
    """It holds a marker as text. Should it then lack its closer, it may have ended there."""
    streams: bool = False
    """It is known to be a string, and leaves as it comes."""
    start: str | None = None
    """Its first characters, while they may yet show that it is a string."""
    open_quotes: int = 0
    """How many arguments it has begun to quote, and not closed."""
    restarts: bool = False
    """The last of those may be real: it has this value's key, or follows a `stray_closer`."""
    stray_closer: int | None = None
    """Which of its parts is the latest closing marker that closed no such quotation."""
    parts: list[str] = field(default_factory=list)


class TaggedReader(Reader):
    def __init__(
        self,
        tools: Toolbox,
        limits: Limits,
        opening: Marker,
        *,
        read_header: ReadHeader,
        read_key: ReadKey,
        key_in: Callable[[str], str],
        closes_value: Callable[[str], bool],
        value_padding: str,
        brackets: tuple[str, str] | None = None,
    ) -> None:
        """`key_in` gives the key's text in a marker with the role `NEXT_KEY`.

        `closes_value` says whether a marker's text begins with a value's closing marker, and
        `value_padding` is the whitespace that the format writes before a value. A value's markers
        may take in `brackets`, which are no part of it if they come as a pair.
        """
        self._brackets = brackets
        self._closes_value, self._value_padding = closes_value, value_padding
        self._tools, self._nesting = tools, limits.nesting
        self._read_header, self._read_key, self._key_in = read_header, read_key, key_in
        self._tool: str | None = None
        self._buffer: list[str] = []  # text outside values
        self._given: dict[str, list[str]] = {}
        self._key_opener = ""  # the marker that opened the latest key
        self._has_guessed = False  # at where the latest argument began
        self._key: Key | None = None  # a key that has been read, and awaits its value
        self._key_was_in_header = False
        self._follows_quote = False  # the latest value held a marker as text
        self._ended_in_a_sentence = False  # the latest value did
        self._left_quote_open = False  # some value may have ended inside a quoted argument
        self._value: _Value | None = None
        self._json: JsonArguments | None = None

    @property
    def whole(self) -> bool:
        rest, tool = "".join(self._buffer), self._tool
        if tool is None:
            # Only an offered name shows that the header is not cut short.
            header = self._read_header(rest, self._tools)
            if header is None or header.name not in self._tools.names():
                return False
            tool = header.name
        elif self._key or self._value or rest.strip():
            return False
        if self._json is not None:
            return self._json.whole
        return all(key in self._given for key in self._tools.required(tool))

    def text(self, text: str, channel: str) -> str:
        if (value := self._value) is not None:
            value.parts.append(text)
            if value.streams:
                return escaped(text)
            if value.start is not None:
                value.start = (value.start + text)[:TELLING_CHARS]
                value.streams = not may_be_json(value.start)
            return quote("".join(value.parts))[:-1] if value.streams else ""
        if channel == JSON and self._json is not None:
            return self._json.text(text)
        self._buffer.append(text)
        return ""

    def spelling(self, channel: str) -> Spell | None:
        if (value := self._value) is None:
            return None if channel == JSON else withheld
        if value.streams:
            return escaped
        return withheld if value.start is None or len(value.start) == TELLING_CHARS else None

    def marker(self, marker: Marker) -> Found:
        channel, next_channel = marker.channel, marker.next_channel
        if self._value is not None and next_channel == VALUE:
            yield from self._inside_value(self._value, marker)
            return
        if marker.role == Role.DOUBLED:
            closes_value = channel == GAP and self._closes_value(marker.text)
            if closes_value and self._key_was_in_header:
                yield from self._unopened_value()
                return
            if closes_value and (self._left_quote_open or self._ended_in_a_sentence):
                raise _unknown_end()
            if channel != HEADER and "".join(self._buffer).strip():
                raise malformed("A marker stood inside the call.")
            if self._has_guessed and channel == GAP:  # it may be the closer that was missed
                raise _unknown_end()
            yield dropped(marker)
            return
        text = "".join(self._buffer)
        self._buffer.clear()

        if self._value is not None:
            if not marker.text.strip():
                self._refuse_other_ends(self._value)
            yield self._lone_bracket(self._value, marker)
            yield from self._end_value(self._value)
        elif marker.role == Role.KEY_END:
            self._has_guessed &= channel == KEY
            yield from self._take_key(text if channel == KEY else self._unopened_key(text))
        elif channel == KEY:
            raise malformed("An argument's key was never closed.")
        elif channel == HEADER:
            header = self._without_key(header_from(text, self._read_header, self._tools), text)
            self._tool = header.name
            yield header
        elif channel == GAP and text.strip():
            raise malformed("Text stood inside the call, outside any value.")
        elif channel == JSON and self._json is not None:
            yield from self._json.marker(marker)

        if next_channel == KEY:
            self._key_opener, self._has_guessed = marker.text, marker.role == Role.NO_OPENER
        if next_channel == VALUE:
            yield self._begin_value(self._has_guessed or marker.role == Role.NO_OPENER, marker.text)
        elif next_channel == KEY and (self._key or self._json):
            raise malformed("An argument began where none can.")
        elif next_channel == JSON and channel != JSON:
            if self._given or self._key or self._json:
                raise malformed("The call has both a JSON body and other arguments.")
            self._json = JsonArguments(self._nesting)

    def close(self) -> Found:
        if self._key is not None:
            raise malformed("An argument has no value.")
        if self._json is not None:
            yield from self._json.close()
        else:
            yield "}" if self._given else "{}"

    def _without_key(self, header: Header, text: str) -> Header:
        """A name such as `tool.key` that is no tool's own begins that tool's first argument."""
        tool, _, key = header.name.rpartition(".")
        if key not in self._tools.keys(tool) or header.name in self._tools.names():
            return header
        self._key, self._key_was_in_header = Key(key), True
        slip = Diagnostic(Code.RECOVERED_NAME, "A key was joined to the tool's name.", text)
        return Header(tool, header.id, recovered=True, slip=slip)

    def _unopened_value(self) -> Found:
        """The value of a key that stood in the header, which only its closing marker shows."""
        text = "".join(self._buffer).removeprefix(self._value_padding)
        self._buffer.clear()
        self._has_guessed = True
        yield self._begin_value(is_guessed=True)
        yield self.text(text, VALUE)
        assert self._value is not None
        yield from self._end_value(self._value)

    def _key_from(self, text: str) -> Key | None:
        """Quotes or spaces around a name are no part of it, unless the tool declares it so."""
        key = self._read_key(text)
        if key is None or key.name.isidentifier():
            return key
        declared, bare = self._tools.keys(self._tool or ""), key.name.strip()
        is_quoted = len(bare) > 2 and bare[0] == bare[-1] in "\"'"
        bare = bare[1:-1] if is_quoted else bare
        if key.name in declared:
            return key
        if is_quoted or bare in declared:
            message = "A key had quotes or spaces around it."
            return Key(bare, key.typing, Diagnostic(Code.RECOVERED_NAME, message, text))
        return None if "\n" in bare else key

    def _unopened_key(self, text: str) -> str:
        """Text that only a key's closing marker showed to be a key. It must look like one."""
        text = text.strip()
        if not _is_word(text) and text not in self._tools.keys(self._tool or ""):
            raise malformed("Text stood inside the call, outside any value.")
        return text

    def _fits(self, key: Key) -> bool:
        declared = self._tools.keys(self._tool or "")
        return key.name in declared if declared else bool(_is_word(key.name))

    def _is_undeclared(self, key: str) -> bool:
        declared = self._tools.keys(self._tool or "")
        return bool(declared) and key not in declared

    def _take_key(self, text: str) -> Found:
        key = None if self._key or self._json else self._key_from(text)
        if key is None:
            raise malformed("An argument has no key.")
        if self._has_guessed and not self._fits(key):
            raise malformed("A tag may be an argument's, or something else.")
        if (self._follows_quote or self._left_quote_open) and self._is_undeclared(key.name):
            raise _unknown_end()
        self._key = key
        if key.slip is not None:
            yield key.slip

    def _begin_value(self, is_guessed: bool, opener: str = "") -> str:
        key, self._key, self._key_was_in_header = self._key, None, False
        assert key is not None  # the table leads to a value only through a key
        kinds = _STATED_KINDS.get(key.typing) or self._tools.kinds(self._tool or "", key.name)
        self._value = value = _Value(key.name, kinds, is_guessed)
        value.is_bracketed = self._brackets is not None and self._brackets[0] in opener
        if key.name in self._given:
            return ""
        if kinds.types:
            value.streams = kinds.only_text
        else:
            value.start = ""
        return (", " if self._given else "{") + quote(key.name) + (': "' if value.streams else ": ")

    def _inside_value(self, value: _Value, marker: Marker) -> Found:
        if marker.role == Role.DOUBLED and not value.parts:
            yield dropped(marker)
            return
        is_suspect = marker.role == Role.QUOTED
        if is_closer := self._closes_value(marker.text):
            if value.open_quotes:
                value.open_quotes, value.restarts = value.open_quotes - 1, False
            elif self._left_quote_open:
                raise _unknown_end()
            elif is_suspect:
                value.stray_closer = len(value.parts)
        if marker.role == Role.NEXT_KEY and (key := self._key_from(self._key_in(marker.text))):
            declared = self._tools.keys(self._tool or "")
            is_new = key.name != value.key and key.name not in self._given
            in_a_sentence = not marker.text[0].isspace() and "".join(value.parts[-1:]).endswith(
                _BEFORE_A_MENTION
            )
            if is_new and self._fits(key) and not in_a_sentence:
                self._refuse_other_ends(value)
                self._has_guessed = self._left_quote_open = True
                yield Diagnostic(Code.MISSING_MARKER, "A marker between two values was missing.")
                yield self._lone_bracket(value, marker)
                yield from self._end_value(value)
                yield from self._take_key(self._key_in(marker.text))
                yield self._begin_value(is_guessed=True, opener=marker.text)
                return
            may_be_next = is_new and key.name in declared
            if may_be_next and value.quotes:
                raise _unknown_end()
            is_suspect = may_be_next or not in_a_sentence
            if not is_closer:
                value.open_quotes += 1
                may_be_real = key.name == value.key or value.stray_closer is not None
                value.restarts = may_be_real and not in_a_sentence
        elif marker.role == Role.NEXT_KEY:
            is_suspect = True
        if value.is_guessed and (is_suspect or marker.role == Role.DOUBLED):
            raise _unknown_end()
        if is_suspect and self._given and self._is_undeclared(value.key):
            raise _unknown_end()
        if is_suspect:
            value.quotes = True
            message = "A value held a marker, which was kept as text."
            yield Diagnostic(Code.QUOTED_MARKER, message, marker.text)
        yield self.text(marker.text, VALUE)

    def _lone_bracket(self, value: _Value, closer: Marker) -> str:
        """A closing bracket with no partner is text. An opening one may be text, or a slip."""
        if self._brackets is None or value.is_bracketed == (self._brackets[1] in closer.text):
            return ""
        if value.is_bracketed:
            raise _unknown_end()
        return self.text(self._brackets[1], VALUE)

    def _refuse_other_ends(self, value: _Value) -> None:
        """A value lacks its closer, so a marker in it, or a last tag much like one, may end it."""
        if value.quotes:
            raise _unknown_end()
        text = "".join(value.parts)
        if (tag := _last_closing_tag(text)) is None or f"<{tag[1]}" in text:
            return
        if tag[1] == value.key or (len(tag[1]) > 2 and tag[1] in self._key_opener):
            raise _unknown_end()

    def _end_value(self, value: _Value) -> Found:
        self._value, self._follows_quote = None, value.quotes
        self._left_quote_open |= value.open_quotes > 0
        self._ended_in_a_sentence = "".join(value.parts[-1:]).endswith(" ")
        # With no words after them, closing markers may as well be doubled as quoted.
        at = value.stray_closer
        if value.restarts or (at is not None and _only_tags("".join(value.parts[at + 1 :]))):
            raise _unknown_end()
        self._refuse_value_in_key(value)
        if (earlier := self._given.get(value.key)) is not None:
            if "".join(earlier) != "".join(value.parts):
                raise repeated_argument()
            yield repeated_alike(value.key)
            return
        self._given[value.key] = value.parts
        if value.streams:
            yield '"'
        else:
            yield from self._typed(value)

    def _refuse_value_in_key(self, value: _Value) -> None:
        """An undeclared key such as `command: ls` is a key and its value, in a broken tag."""
        if (found := _word_and_more(value.key)) is None:
            return
        if value.key in (declared := self._tools.keys(self._tool or "")):
            return
        is_awaited = found[1] in declared and found[1] not in self._given
        if is_awaited or not "".join(value.parts).strip():
            raise malformed("An argument's value stood in its key.")

    def _typed(self, value: _Value) -> Found:
        text, types = "".join(value.parts), value.kinds.types
        if types and types.isdisjoint(("string", "any")):
            text, slips = mended(text, self._nesting)
            yield from slips
        typed = type_value(text, value.kinds, self._nesting)
        if typed is None and value.quotes:
            raise _unknown_end()
        if typed is None:
            message = "A value is not of its declared type, and was kept as a string."
            yield Diagnostic(Code.MISTYPED_VALUE, message, text)
        yield quote(text) if typed is None else typed


def _unknown_end() -> BadCall:
    return malformed("Where a value ends cannot be told.")
