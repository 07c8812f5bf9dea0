"""JSON that is written back as it was read: every digit of a number, and half a surrogate pair."""

import json
from typing import Any, Self

import msgspec


class _Number(float):
    """A float that remembers its spelling. A cost may have more digits than a float holds."""

    __slots__ = ("spelling",)
    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number


decode_strictly = msgspec.json.Decoder(float_hook=_Number).decode
_encode = msgspec.json.Encoder(enc_hook=lambda number: msgspec.Raw(number.spelling)).encode


def loads(data: bytes) -> Any:
    """None if it is not JSON, even by Python's lenient rules, which the SDKs read by."""
    try:
        try:
            return decode_strictly(data)
        except ValueError:
            return json.loads(data, parse_float=_Number, parse_constant=_Number)
    except (ValueError, RecursionError):
        return None


def dumps(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()
