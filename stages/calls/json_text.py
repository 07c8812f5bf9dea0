"""JSON as text: values are checked and passed on, never decoded and written again."""

import json
from collections import Counter
from json.encoder import encode_basestring
from typing import NoReturn

from unspool.events import Code, Diagnostic, Marker, Role
from unspool.stages.calls.reader import BadCall, Found, Spell, dropped, malformed, over_limit
from unspool.stages.lexing.json_tracker import JsonTracker

JSON_SPACE = " \t\n\r"
quote = encode_basestring
_STRING_SLIPS = Role.CONTROL_CHARACTER, Role.UNESCAPED


def escaped(text: str) -> str:
    """`text` as it stands inside a JSON string."""
    return quote(text)[1:-1]


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


# Numbers keep their digits, since Python refuses very long integers. Objects become their pairs.
_decode = json.JSONDecoder(
    parse_int=str.encode, parse_float=str.encode, parse_constant=_refuse, object_pairs_hook=tuple
).decode


def is_json(value: str, nesting: int) -> bool:
    """Whether an argument's value is JSON. One that nests too deeply aborts the call."""
    if value.count("[") + value.count("{") >= nesting:
        _, role = JsonTracker(nesting).advance('{"":' + value, 0)
        if role == Role.TOO_DEEP:
            raise over_limit("nesting", nesting)
    try:
        _decode(value)
    except (ValueError, RecursionError):
        return False
    return True


def mended(value: str, nesting: int) -> tuple[str, list[Diagnostic]]:
    """A whole value with the slips in its JSON strings mended, and one diagnostic for each kind.

    Text that this does not make JSON is unchanged. A string with two readings aborts the call.
    """
    if '"' not in value or is_json(value, nesting):
        return value, []
    tracker, start = JsonTracker(nesting), 0
    pieces: list[str] = []
    slips: dict[str, Diagnostic] = {}
    tracker.advance('{"":', 0)
    while True:
        end, role = tracker.advance(value, start)
        if role is None or role not in _STRING_SLIPS:
            break
        piece, slip = _mended_character(role, value[end])
        pieces += value[start:end], piece
        slips.setdefault(role, slip)
        start = end + 1
    if tracker.has_two_readings:
        raise invalid_json()
    text = "".join(pieces) + value[start:]
    return (text, list(slips.values())) if slips and is_json(text, nesting) else (value, [])


def _mended_character(role: str, char: str) -> tuple[str, Diagnostic]:
    if role == Role.CONTROL_CHARACTER:
        message = "A JSON string held raw control characters, which were escaped."
        return escaped(char), Diagnostic(Code.CONTROL_CHARACTER, message, char)
    # The backslash before it has been passed on, so a second one makes that literal.
    message = "A JSON string held backslashes that escape nothing, which were kept."
    return "\\" + char, Diagnostic(Code.IRREGULAR_SYNTAX, message, "\\" + char)


def repeated_argument() -> BadCall:
    return BadCall(Code.REPEATED_ARGUMENT, "The call names one argument twice.")


def invalid_json() -> BadCall:
    return BadCall(Code.INVALID_JSON, "The call's arguments are not a valid JSON object.")


def repeated_alike(name: str) -> Diagnostic:
    message = "The call gave one argument twice, with the same value."
    return Diagnostic(Code.REPEATED_ARGUMENT, message, name)


def check_names(arguments: str) -> Found:
    """The one validating pass: clients disagree on which of two values for one name counts."""
    pairs = _decode(arguments)
    last = dict(pairs)
    if len(last) < len(pairs):
        if any(value != last[name] for name, value in pairs):
            raise repeated_argument()
        yield repeated_alike(Counter(name for name, _ in pairs).most_common(1)[0][0])


class JsonArguments:
    """Arguments that the model writes as JSON, which the scanner has tracked."""

    __slots__ = ("_in_a_string", "_nesting", "_parts", "_reported", "whole")

    def __init__(self, nesting: int) -> None:
        self._nesting = nesting
        self._parts: list[str] = []
        self._reported: set[str] = set()
        self._in_a_string = self.whole = False

    def text(self, text: str) -> str:
        if not self._parts:
            text = text.lstrip(JSON_SPACE)
            self._in_a_string = text.startswith('"')
        if text:
            self._parts.append(text)
        return "" if self._in_a_string else text

    def spelling(self) -> Spell | None:
        return str if self._parts and not self._in_a_string else None

    def marker(self, marker: Marker) -> Found:
        if marker.role == Role.JSON_END and self._in_a_string:
            yield from self.unwrap(json.loads("".join(self._parts) + '"'))
        elif marker.role == Role.JSON_END:
            self.whole = True
        elif marker.role in _STRING_SLIPS:
            piece, slip = _mended_character(marker.role, marker.text)
            if marker.role not in self._reported:
                self._reported.add(marker.role)
                yield slip
            yield self.text(piece)
        elif marker.role == Role.DOUBLED and not self._parts:
            yield dropped(marker)
        elif marker.role == Role.DOUBLED:
            raise malformed("A marker stood inside the call.")
        elif marker.role == Role.TOO_DEEP:
            raise over_limit("nesting", self._nesting)
        elif marker.role == Role.JSON_INVALID or self._parts:
            raise invalid_json()

    def unwrap(self, string: str) -> Found:
        """Take arguments that came as a string which holds their object."""
        text, slips = mended(string.strip(JSON_SPACE), self._nesting + 1)
        if not text.startswith("{") or not is_json(text, self._nesting + 1):
            raise invalid_json()
        yield Diagnostic(Code.IRREGULAR_SYNTAX, "The arguments were a string that holds JSON.")
        yield from slips
        self._parts, self.whole = [], True
        yield self.text(text[:-1])

    def close(self) -> Found:
        if not self._parts:
            yield Diagnostic(Code.IRREGULAR_SYNTAX, "The call had no JSON for its arguments.")
            yield "{}"
        elif self.whole:
            yield from check_names("".join(self._parts) + "}")
            yield "}"
        else:
            raise invalid_json()
