"""JSON as text: values are checked and passed on, never decoded and written again."""

import json
from json.encoder import encode_basestring
from typing import NoReturn

from unspool.events import Code, Diagnostic, Marker, Role
from unspool.stages.calls.reader import BadCall, Found, over_limit
from unspool.stages.lexing.json_tracker import JsonTracker

JSON_SPACE = " \t\n\r"
quote = encode_basestring


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


# Numbers stay text, since Python refuses very long integers. Objects become lists of pairs.
_decode = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=_refuse, object_pairs_hook=list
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


def repeated_argument() -> BadCall:
    return BadCall(Code.REPEATED_ARGUMENT, "The call names one argument twice.")


def invalid_json() -> BadCall:
    return BadCall(Code.INVALID_JSON, "The call's arguments are not a valid JSON object.")


def check_names(arguments: str) -> None:
    """The one validating pass: clients disagree on what a repeated name means."""
    names = [name for name, _ in _decode(arguments)]
    if len(set(names)) < len(names):
        raise repeated_argument()


class JsonArguments:
    """Arguments that the model writes as JSON, which the scanner has tracked."""

    __slots__ = ("_escaped", "_nesting", "_parts", "whole")

    def __init__(self, nesting: int) -> None:
        self._nesting = nesting
        self._parts: list[str] = []
        self._escaped = False
        self.whole = False

    def text(self, text: str) -> str:
        if self._parts or (text := text.lstrip(JSON_SPACE)):
            self._parts.append(text)
        return text

    def marker(self, marker: Marker) -> Found:
        if marker.role == Role.JSON_END:
            self.whole = True
        elif marker.role == Role.CONTROL_CHARACTER:
            if not self._escaped:
                self._escaped = True
                message = "A JSON string held raw control characters, which were escaped."
                yield Diagnostic(Code.CONTROL_CHARACTER, message, marker.text)
            yield self.text(quote(marker.text)[1:-1])
        elif marker.role == Role.TOO_DEEP:
            raise over_limit("nesting", self._nesting)
        elif marker.role == Role.JSON_INVALID or self._parts:
            raise invalid_json()

    def close(self) -> Found:
        if not self._parts:
            yield "{}"
        elif self.whole:
            check_names("".join(self._parts) + "}")
            yield "}"
        else:
            raise invalid_json()
