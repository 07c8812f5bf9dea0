"""Follows one JSON object character by character, without building it.

It follows two slips that have one reading, and reports each with a role: a raw control character
in a string, and a backslash that escapes nothing, as in a regular expression's `\\d`. The second
has one reading only in a string with no true escape, since `\\b` beside it may be either.
"""

import re
from collections.abc import Callable
from typing import Final, Literal

from unspool.events import Role

_find_break: Final = re.compile(r'["\\\x00-\x1f]').search
_find_break_but_escapes: Final = re.compile(r'["\\\x00-\x1f](?<!\\(?=[/bfnrt]))').search
_OTHER_LANGUAGES_ESCAPES: Final = frozenset("'avxNU01234567\u2028\u2029")
"""What Python or JavaScript can escape and JSON cannot, besides a control character."""

_PLAIN = r'[^"\\\x00-\x1f]*'
_plain_body = re.compile(_PLAIN).match
_escaped_body = re.compile(rf'{_PLAIN}(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{{4}}){_PLAIN})*').match
_OUTLINE: Final = frozenset("{}[]:,")
_IN_STRING: Final = frozenset({"string", "escape", "hex1", "hex2", "hex3", "hex4"})


def _transitions() -> dict[str, dict[str, str]]:
    """State -> character -> next state. Capitals are actions; what is not listed is invalid."""

    def on(characters: str, target: str) -> dict[str, str]:
        return dict.fromkeys(characters, target)

    space, digits, hexes = " \t\n\r", "0123456789", "0123456789abcdefABCDEF"
    value = {'"': "TEXT", "{": "OPEN", "[": "OPEN", "-": "minus", "t": "t", "f": "f", "n": "n"}
    value |= on(digits, "integer") | {"0": "zero"}
    after = on(space, "after") | {",": "COMMA", "}": "CLOSE", "]": "CLOSE"}
    table = {
        "root": on(space, "root") | {"{": "OPEN", '"': "ROOT_TEXT"},
        "first_key": on(space, "first_key") | {'"': "KEY", "}": "CLOSE"},
        "key": on(space, "key") | {'"': "KEY"},
        "colon": on(space, "colon") | {":": "value"},
        "first_item": on(space, "first_item") | value | {"]": "CLOSE"},
        "value": on(space, "value") | value,
        "after": after,
        "escape": on('"\\/bfnrt', "string") | {"u": "hex1"},
        "hex1": on(hexes, "hex2"),
        "hex2": on(hexes, "hex3"),
        "hex3": on(hexes, "hex4"),
        "hex4": on(hexes, "string"),
        "minus": on(digits, "integer") | {"0": "zero"},
        "zero": after | {".": "point"} | on("eE", "e"),
        "integer": after | on(digits, "integer") | {".": "point"} | on("eE", "e"),
        "point": on(digits, "fraction"),
        "fraction": after | on(digits, "fraction") | on("eE", "e"),
        "e": on("+-", "e_sign") | on(digits, "exponent"),
        "e_sign": on(digits, "exponent"),
        "exponent": after | on(digits, "exponent"),
    }
    for word in ("true", "false", "null"):
        for i in range(1, len(word)):
            table[word[:i]] = {word[i]: word[: i + 1] if i + 1 < len(word) else "after"}
    return table


_TABLE: Final = _transitions()


class JsonTracker:
    """Knows, after any prefix of an object, whether it is valid and whether it is in a string."""

    __slots__ = ("_after_string", "_backslashes", "_closers", "_nesting", "_outline", "state")

    def __init__(self, nesting: int, outline: bool = False) -> None:
        self.state = "root"
        self._nesting, self._outline = nesting + outline, outline
        self._closers: list[str] = []
        self._after_string = "after"
        self._backslashes: Literal["escape", "literal", "both"] | None = None  # in the open string

    @property
    def in_string(self) -> bool:
        return self.state in _IN_STRING

    @property
    def has_two_readings(self) -> bool:
        """Whether it stopped at a string with both an escape and a backslash that is none."""
        return self._backslashes == "both"

    @property
    def find_break(self) -> Callable[[str], re.Match[str] | None] | None:
        """Text in which this finds nothing changes nothing, and need not be read."""
        if self.state != "string":
            return None
        return _find_break_but_escapes if self._backslashes == "escape" else _find_break

    def advance(
        self, text: str, pos: int, pauses: frozenset[str] = frozenset()
    ) -> tuple[int, str | None]:
        """Read on from `pos`, and say where reading stopped and what the character there is.

        With no role, it is the end of `text` or one of `pauses` outside a string. The caller
        goes on after the character, unless it is invalid or too deep, which ends the tracking.
        """
        state, closers, first, size = self.state, self._closers, pos, len(text)
        role = None
        while pos < size:
            if state == "string":
                body = _escaped_body if self._backslashes == "escape" else _plain_body
                pos = body(text, pos).end()  # type: ignore[union-attr]  # always matches
                if pos == size:
                    break
                char = text[pos]
                if char < " ":
                    role = Role.CONTROL_CHARACTER
                    break
                state = self._after_string if char == '"' else "escape"
                if not closers and char == '"':
                    role = Role.JSON_END
                    break
                pos += 1
                continue
            char = text[pos]
            if char in pauses and pos > first and state not in _IN_STRING:
                break
            target = _TABLE[state].get(char)
            if state == "escape" and (role := self._after_backslash(char)):
                state = "string"
                break
            if target in _TABLE or target == "string":
                state = target
            elif target == "KEY" or target == "TEXT":
                state, self._after_string = "string", "colon" if target == "KEY" else "after"
                self._backslashes = None
            elif target == "ROOT_TEXT" and not self._outline:
                state = "string"  # arguments that were encoded twice
            elif target == "COMMA":
                state = "key" if closers[-1] == "}" else "value"
            elif target == "OPEN":
                if len(closers) == self._nesting:
                    role = Role.TOO_DEEP
                    break
                closers.append("}" if char == "{" else "]")
                state = "first_key" if char == "{" else "first_item"
            elif target == "CLOSE" and closers.pop() == char:
                state = "after"
                if not closers:
                    role = Role.JSON_END
                    break
            else:
                role = Role.JSON_INVALID
                break
            if self._outline and char in _OUTLINE and len(closers) == 1 + (target == "OPEN"):
                role = Role.PUNCTUATION
                break
            pos += 1
        self.state = state
        return pos, role

    def _after_backslash(self, char: str) -> str | None:
        """The role of the character after a backslash; none if the two begin an escape."""
        is_json = char in _TABLE["escape"]
        is_escape = is_json or char < " " or char in _OTHER_LANGUAGES_ESCAPES
        if self._backslashes == ("literal" if is_escape else "escape"):
            self._backslashes = "both"
            return Role.JSON_INVALID
        self._backslashes = "escape" if is_escape else "literal"
        return None if is_json else Role.JSON_INVALID if is_escape else Role.UNESCAPED
