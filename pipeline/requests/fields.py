"""Decodes the fields of a request. Each error names the field and what it may hold."""

from collections.abc import Collection, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Literal, TypeAlias, TypeVar, Union, get_args, get_origin

import msgspec

from unspool.events import RequestError

MAX_DEPTH: Final = 100

T = TypeVar("T")
Name: TypeAlias = Annotated[str, msgspec.Meta(min_length=1)]

_members = cache(msgspec.structs.fields)
_WORDS: Final[dict[type, str]] = {
    str: "a string",
    bool: "true or false",
    int: "an integer",
    float: "a number",
    list: "a list",
    dict: "an object",
    NoneType: "null",
}


def decode(value: Any, kind: type[T], field: str) -> T:
    """`value` as a `kind`, such as a struct. In a struct, a null counts as left out."""
    try:
        return value if type(value) is kind else msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError):
        pass
    return _decode_in_parts(value, kind, field)  # type: ignore[no-any-return]


def _decode_in_parts(value: Any, kind: Any, field: str) -> Any:
    """Go down to the value at fault, since msgspec gives its path only inside a message.

    There may be none: msgspec also refuses a null member, and a key with a lone surrogate.
    """
    words = []
    for option in get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,):
        shape, arguments = get_origin(option) or option, get_args(option)
        if shape is Literal:
            return one_of(value, arguments, field)
        if option == Name:
            if not decode(value, str, field):
                raise RequestError(field, "must not be empty")
            return value
        if shape is list and isinstance(value, list):
            return [decode(item, arguments[0], f"{field}[{i}]") for i, item in enumerate(value)]
        if issubclass(shape, msgspec.Struct) and isinstance(value, dict):
            prefix = "" if field == "request" else f"{field}."
            given = [m for m in _members(shape) if m.required or value.get(m.name) is not None]
            return shape(
                **{m.name: decode(value.get(m.name), m.type, prefix + m.name) for m in given}
            )
        if type(value) is shape:
            return value
        if shape is not NoneType:
            words.append(_WORDS.get(shape, "an object"))
    found = _WORDS.get(type(value), type(value).__name__)
    raise RequestError(field, f"must be {' or '.join(words)}, not {found}")


def one_of(value: Any, allowed: Collection[str], field: str) -> str:
    if isinstance(value, str) and value in allowed:
        return value
    raise RequestError(field, f"must be one of {', '.join(allowed)}; not {value!r:.80}")


def plain_copy(value: Any, field: str, depth: int = MAX_DEPTH) -> Any:
    """JSON data that shares nothing with `value`. A pydantic model gives only what was set."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if not depth:
        raise RequestError(field, f"must nest at most {MAX_DEPTH} deep")
    if hasattr(value, "model_dump"):
        value = value.model_dump(exclude_unset=True, by_alias=True)
    if isinstance(value, Mapping):
        top = field == "request" and depth == MAX_DEPTH  # its members have names of their own
        return {str(k): plain_copy(v, k if top else field, depth - 1) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [plain_copy(item, field, depth - 1) for item in value]
    if isinstance(value, str):
        return str.__str__(value)
    raise RequestError(field, f"must be JSON data, and holds a {type(value).__name__}")
