"""Checks the fields of a request. Each error names the field and what it may hold."""

from collections.abc import Collection, Mapping
from types import NoneType, UnionType
from typing import Any, Final, TypeVar, get_args, get_origin

import msgspec

from unspool.events import RequestError

MAX_DEPTH: Final = 100

Fields = TypeVar("Fields", bound=msgspec.Struct)

_REQUIRED: Final = object()
_WORDS: Final[dict[type, str]] = {
    str: "a string",
    bool: "true or false",
    int: "an integer",
    float: "a number",
    list: "a list",
    dict: "an object",
    NoneType: "null",
}


def expect(value: Any, kinds: type | tuple[type, ...], field: str, default: Any = _REQUIRED) -> Any:
    """`value`, if it is of one of `kinds`; or `default`, if there is one and `value` is null."""
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    if type(value) in kinds:
        return value
    if value is None and default is not _REQUIRED:
        return default
    found = _WORDS.get(type(value), type(value).__name__)
    raise RequestError(field, f"must be {' or '.join(_WORDS[kind] for kind in kinds)}, not {found}")


def decode(value: Any, struct: type[Fields], field: str) -> Fields:
    """The members of an object that `struct` declares. A null counts as left out."""
    given = expect(value, dict, field)
    # Other keys are kept from msgspec, which cannot read one that has a lone surrogate.
    known = {name: given[name] for name in struct.__struct_fields__ if given.get(name) is not None}
    try:
        return msgspec.convert(known, struct)
    except (msgspec.ValidationError, UnicodeError):
        # msgspec gives the path only inside its message, so find the member to name it.
        for member in msgspec.structs.fields(struct):
            if member.required or member.name in known:
                expect(known.get(member.name), _kinds(member.type), f"{field}.{member.name}")
        raise


def _kinds(annotation: Any) -> tuple[type, ...]:
    members = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    return tuple(get_origin(member) or member for member in members if member is not NoneType)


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
