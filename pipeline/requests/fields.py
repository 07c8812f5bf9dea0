"""Checks the fields of a request. Each error names the field and what it may hold."""

from collections.abc import Collection, Mapping
from typing import Any, Final

from unspool.events import RequestError

MAX_DEPTH: Final = 100

_REQUIRED: Final = object()
_WORDS: Final[dict[type, str]] = {
    str: "a string",
    bool: "true or false",
    int: "an integer",
    float: "a number",
    list: "a list",
    dict: "an object",
    type(None): "null",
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
        top = depth == MAX_DEPTH
        return {str(k): plain_copy(v, k if top else field, depth - 1) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [plain_copy(item, field, depth - 1) for item in value]
    if isinstance(value, str):
        return str.__str__(value)
    raise RequestError(field, f"must be JSON data, and holds a {type(value).__name__}")
