"""Follows one JSON object character by character, without building it.

It follows two slips that have one reading, and reports each with a role: a raw control character
in a string, and a backslash that escapes nothing, as in a regular expression's `\\d`. The second
has one reading only in a string with no true escape, since `\\b` beside it may be either.
"""

import re
from typing import Final, Literal, NamedTuple

from unspool.events import Role

_OTHER_LANGUAGES_ESCAPES: Final = frozenset("'avxNU01234567\u2028\u2029")
"""What Python or JavaScript can escape and JSON cannot, besides a control character."""

_find_break: Final = re.compile(r'["\\\x00-\x1f]').search
_PLAIN = r'[^"\\\x00-\x1f]*'
_plain_body = re.compile(_PLAIN).match
_escaped_body = re.compile(rf'{_PLAIN}(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{{4}}){_PLAIN})*').match
_KEPT_PLACES: Final = 1024
_WALKED_CHARS: Final = 64
"""Longer text is left to `advance`, which jumps over the inside of strings."""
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


class _Prefix(NamedTuple):
    """All that matters of the text so far."""

    nesting: int
    outline: bool
    state: str = "root"
    closers: str = ""
    """Those of the open brackets, the innermost last."""
    after_string: str = "after"
    backslashes: Literal["escape", "literal", "both"] | None = None
    """What those in the open string have been."""
    role: str | None = None
    """What the last character is, if it is more than text."""


def _extended(prefix: _Prefix, char: str) -> _Prefix:
    prefix = prefix._replace(role=None)
    if prefix.state == "string":
        return _in_string(prefix, char)
    if prefix.state == "escape":
        return _after_backslash(prefix, char)
    closers, target = prefix.closers, _TABLE[prefix.state].get(char)
    if target in _TABLE or target == "string":
        prefix = prefix._replace(state=target)
    elif target == "KEY":
        prefix = prefix._replace(state="string", after_string="colon")
    elif target == "TEXT" or (target == "ROOT_TEXT" and not prefix.outline):
        prefix = prefix._replace(state="string")  # at the root: arguments that were encoded twice
    elif target == "COMMA" and closers:
        prefix = prefix._replace(state="key" if closers[-1] == "}" else "value")
    elif target == "OPEN" and len(closers) == prefix.nesting:
        return prefix._replace(role=Role.TOO_DEEP)
    elif target == "OPEN":
        state, closer = ("first_key", "}") if char == "{" else ("first_item", "]")
        prefix = prefix._replace(state=state, closers=closers + closer)
    elif target == "CLOSE" and closers == char:
        return prefix._replace(state="after", closers="", role=Role.JSON_END)
    elif target == "CLOSE" and closers.endswith(char):
        prefix = prefix._replace(state="after", closers=closers[:-1])
    else:
        return prefix._replace(role=Role.JSON_INVALID)
    if prefix.outline and char in _OUTLINE and len(prefix.closers) == 1 + (target == "OPEN"):
        return prefix._replace(role=Role.PUNCTUATION)
    return prefix


def _in_string(prefix: _Prefix, char: str) -> _Prefix:
    if char == '"':
        state, role = prefix.after_string, None if prefix.closers else Role.JSON_END
        return _Prefix(prefix.nesting, prefix.outline, state, prefix.closers, role=role)
    if char == "\\":
        return prefix._replace(state="escape")
    return prefix._replace(role=Role.CONTROL_CHARACTER) if char < " " else prefix


def _after_backslash(prefix: _Prefix, char: str) -> _Prefix:
    target = _TABLE["escape"].get(char)
    is_escape = target is not None or char < " " or char in _OTHER_LANGUAGES_ESCAPES
    if prefix.backslashes == ("literal" if is_escape else "escape"):
        return prefix._replace(state="string", backslashes="both", role=Role.JSON_INVALID)
    if not is_escape:
        return prefix._replace(state="string", backslashes="literal", role=Role.UNESCAPED)
    role = None if target else Role.JSON_INVALID
    return prefix._replace(state=target or "string", backslashes="escape", role=role)


class _Place:
    """A prefix that remembers where each character leads, so that one costs a single look-up."""

    __slots__ = ("in_string", "next", "prefix", "role", "skip_text")

    def __init__(self, prefix: _Prefix) -> None:
        self.prefix, self.role, self.in_string = prefix, prefix.role, prefix.state in _IN_STRING
        self.next: dict[str, _Place] = {}
        body = _escaped_body if prefix.backslashes == "escape" else _plain_body
        self.skip_text = body if prefix.state == "string" else None
        """In a string, matches the text that changes nothing."""

    def learn(self, char: str) -> "_Place":
        if not char.isascii():  # all of those act as one of these two does
            char = "x" if char in _OTHER_LANGUAGES_ESCAPES else "~"
        if (place := self.next.get(char)) is None:
            if len(_places) >= _KEPT_PLACES:
                _forget_places()
            place = self.next[char] = _place_of(_extended(self.prefix, char))
        return place


_places: Final[dict[_Prefix, _Place]] = {}
"""Shared by all streams. A place holds brackets, and none of their text."""


def _place_of(prefix: _Prefix) -> _Place:
    return _places.get(prefix) or _places.setdefault(prefix, _Place(prefix))


def _forget_places() -> None:
    for prefix in list(_places):
        if place := _places.pop(prefix, None):
            place.next.clear()


class JsonTracker:
    """Knows, after any prefix of an object, whether it is valid and whether it is in a string."""

    __slots__ = ("_pauses", "_place")

    def __init__(
        self, nesting: int, outline: bool = False, pauses: frozenset[str] = frozenset()
    ) -> None:
        """Reading stops before one of `pauses` outside a string."""
        self._place, self._pauses = _place_of(_Prefix(nesting + outline, outline)), pauses

    @property
    def in_string(self) -> bool:
        return self._place.in_string

    @property
    def has_two_readings(self) -> bool:
        """Whether it stopped at a string with both an escape and a backslash that is none."""
        return self._place.prefix.backslashes == "both"

    def find_break(self, text: str) -> Literal[True] | None:
        """True if `text` has a role or a pause, and is left unread. Otherwise it is now read."""
        place = self._place
        if place.skip_text is not None and _find_break(text) is None:
            return None
        if len(text) > _WALKED_CHARS:
            return True
        pauses = self._pauses
        for char in text:
            if char in pauses and not place.in_string:
                return True
            place = place.next.get(char) or place.learn(char)
            if place.role is not None:
                return True
        self._place = place
        return None

    def advance(self, text: str, pos: int) -> tuple[int, str | None]:
        """Read on from `pos`, and say where reading stopped and what the character there is.

        With no role, it is the end of `text` or a pause. The caller goes on after the character,
        unless it is invalid or too deep, which ends the tracking.
        """
        place, pauses, first, size, role = self._place, self._pauses, pos, len(text), None
        while pos < size:
            if place.skip_text is not None:
                pos = place.skip_text(text, pos).end()  # type: ignore[union-attr]  # always matches
                if pos == size:
                    break
            char = text[pos]
            if char in pauses and pos > first and not place.in_string:
                break
            place = place.next.get(char) or place.learn(char)
            if (role := place.role) is not None:
                break
            pos += 1
        self._place = place
        return pos, role
