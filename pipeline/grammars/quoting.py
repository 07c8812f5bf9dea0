"""The ways in which strings are quoted, and their characters escaped."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Final

from unspool.grammars.automata import END, EVERY, Chars, chars, complement, holds, spans, without
from unspool.grammars.number_ranges import digits

CONTROLS: Final = "".join(map(chr, range(32)))
_SURROGATES: Final = spans("\ud800\udfff")


@dataclass(frozen=True)
class Quoting:
    """One way to write a string."""

    opening: str
    closing: str
    forbidden: str = ""
    """Characters that cannot stand as they are."""
    excludes: tuple[str, ...] = ()
    escapes: tuple[tuple[str, str], ...] = ()
    """A character, and the letter that stands for it after a backslash."""
    hex_escapes: tuple[tuple[str, int], ...] = ()
    """A letter, and how many hex digits follow it."""

    @cached_property
    def description(self) -> str:
        return ascii(self)

    @cached_property
    def _unwritten_chars(self) -> Chars:
        return chars(self.unwritten)

    @cached_property
    def unwritten(self) -> str:
        return self.forbidden + "".join(marker for marker in self.excludes if len(marker) == 1)

    @cached_property
    def markers(self) -> list[str]:
        """The excludes that the characters of a string could spell."""
        return [marker for marker in self.excludes if set(marker).isdisjoint(self.unwritten)]

    @cached_property
    def allowed(self) -> Chars:
        return EVERY if self.escapes else complement(chars(self.unwritten))

    def plain(self, ranges: Chars) -> Chars:
        """Those of the characters that can stand as they are."""
        return without(ranges, self._unwritten_chars)

    def escape_pattern(self, ranges: Chars) -> str:
        """What may follow a backslash to stand for one of the characters; empty if nothing may."""
        return _escape_pattern(ranges, self.escapes, self.hex_escapes) if self.escapes else ""

    def spellings(self, text: str) -> list[str]:
        """`text` as it is usually written, with and without escapes for what is not ASCII."""
        is_plain = set(text).isdisjoint(self.unwritten)
        if not self.escapes:
            written = [text] if is_plain else []
        elif is_plain and text.isascii() and text.isprintable() and not self._has_marker(text):
            return [self.opening + text + self.closing]
        else:
            firsts = "".join(marker[0] for marker in self.markers if marker in text)
            hidden = {*self.unwritten, *firsts}
            written = [
                "".join(self._escape(c, python) if c in hidden or not keep(c) else c for c in text)
                for keep in (is_encodable, str.isprintable, str.isascii)
                for python in {False, len(self.hex_escapes) > 1}
            ]
        usable = (w for w in written if is_encodable(w) and not self._has_marker(w))
        return [self.opening + spelling + self.closing for spelling in dict.fromkeys(usable)]

    def _has_marker(self, text: str) -> bool:
        return any(map(text.__contains__, self.markers))

    def _escape(self, char: str, python: bool) -> str:
        letter = dict(self.escapes).get(char)
        if letter and not (python and letter in "bf"):
            return f"\\{letter}"
        if python:
            letter, width = next(e for e in self.hex_escapes if ord(char) < 16 ** e[1])
            return f"\\{letter}{ord(char):0{width}x}"
        return "\\u" + char.encode("utf-16-be", "surrogatepass").hex("u", 2).replace("u", "\\u")


def is_encodable(text: str) -> bool:
    """Whether it has no half of a surrogate pair, which JSON allows and UTF-8 does not."""
    return text.isascii() or not any("\ud800" <= char <= "\udfff" for char in text)


def character_class(ranges: Chars) -> str:
    def char(code: int) -> str:
        if code < 128 and chr(code).isalnum():
            return chr(code)
        return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"

    negated = ranges[-1][1] == END
    members = complement(ranges) if negated else ranges
    inner = "".join(char(a) if b == a + 1 else f"{char(a)}-{char(b - 1)}" for a, b in members)
    return f"[{'^' * negated}{inner}]"


@lru_cache(maxsize=512)
def _escape_pattern(
    ranges: Chars, escapes: tuple[tuple[str, str], ...], hex_escapes: tuple[tuple[str, int], ...]
) -> str:
    letters = [letter for char, letter in escapes if holds(ranges, ord(char))]
    choices = [character_class(chars(letters))] if letters else []
    ranges = without(ranges, _SURROGATES)
    for letter, width in hex_escapes:
        fitting = [digits(a, min(b, 16**width) - 1, width, 16) for a, b in ranges if a < 16**width]
        choices += [f"{letter}({'|'.join(fitting)})"] if fitting else []
    return "|".join([*choices, *_surrogate_pairs(without(ranges, ((0, 0x10000),)))])


def _surrogate_pairs(ranges: Chars) -> Iterator[str]:
    for start, stop in ranges:
        (first, low), (last, high) = divmod(start - 0x10000, 1024), divmod(stop - 0x10001, 1024)
        # Across several leading halves, any second half is let through.
        low, high = (low, high) if first == last else (0, 1023)
        halves = (0xD800 + first, 0xD800 + last), (0xDC00 + low, 0xDC00 + high)
        yield "u" + r"\\u".join(digits(a, b, 4, 16) for a, b in halves)
