"""JSON as text: values are checked and passed on, never decoded and written again."""

import json
import re
from collections import Counter
from json.encoder import encode_basestring
from typing import NoReturn

from unspool.events import Code, Diagnostic, Marker, Role
from unspool.stages.calls.reader import BadCall, Found, dropped, malformed, over_limit
from unspool.stages.lexing.json_tracker import JsonTracker

JSON_SPACE = " \t\n\r"
quote = encode_basestring
_each_string = re.compile(r'"(?:[^"\\]+|\\.)*"?', re.DOTALL).sub
_each_control = re.compile(r"(?<!\\)[\x00-\x1f]").sub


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


def with_controls_escaped(value: str) -> str:
    """`value`, with the raw control characters in its JSON strings escaped."""
    return _each_string(lambda string: _each_control(lambda c: quote(c[0])[1:-1], string[0]), value)


def escaped_controls(raw: str) -> Diagnostic:
    message = "A JSON string held raw control characters, which were escaped."
    return Diagnostic(Code.CONTROL_CHARACTER, message, raw)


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

    __slots__ = ("_escaped", "_in_a_string", "_kept_backslash", "_nesting", "_parts", "whole")

    def __init__(self, nesting: int) -> None:
        self._nesting = nesting
        self._parts: list[str] = []
        self._escaped = self._in_a_string = self._kept_backslash = False
        self.whole = False

    def text(self, text: str) -> str:
        if not self._parts:
            text = text.lstrip(JSON_SPACE)
            self._in_a_string = text.startswith('"')
        if text:
            self._parts.append(text)
        return "" if self._in_a_string else text

    def marker(self, marker: Marker) -> Found:
        if marker.role == Role.JSON_END and self._in_a_string:
            yield from self.unwrap(json.loads("".join(self._parts) + '"'))
        elif marker.role == Role.JSON_END:
            self.whole = True
        elif marker.role == Role.CONTROL_CHARACTER:
            if not self._escaped:
                self._escaped = True
                yield escaped_controls(marker.text)
            yield self.text(quote(marker.text)[1:-1])
        elif marker.role == Role.UNESCAPED:
            if not self._kept_backslash:
                self._kept_backslash = True
                message = "A JSON string held backslashes that escape nothing, which were kept."
                yield Diagnostic(Code.IRREGULAR_SYNTAX, message, "\\" + marker.text)
            yield self.text("\\" + marker.text)  # doubles the backslash that has left as text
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
        text = string.strip(JSON_SPACE)
        if not text.startswith("{") or not is_json(text, self._nesting + 1):
            raise invalid_json()
        yield Diagnostic(Code.IRREGULAR_SYNTAX, "The arguments were a string that holds JSON.")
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
