"""The base of a format's parts: frozen data, checked when it is made, that survives JSON."""

import dataclasses
from collections import abc
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, Final, Literal, Self, Union, get_args, get_origin, get_type_hints

from unspool.events import UsageError

_TAG: Final = "part"
_KINDS: Final[dict[str, type["Part"]]] = {}
"""The parts that JSON can name. A subclass from outside unspool is code, and is not among them."""


@dataclasses.dataclass(frozen=True)
class Part:
    """Each field is held to its annotation. A list becomes a tuple, and so does a lone string."""

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith(f"{__name__.partition('.')[0]}."):
            _KINDS[cls.__name__] = cls

    def __post_init__(self) -> None:
        for name, hint in hints_of(self).items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, _conformed(value, hint))
            except _Mismatch:
                problem = f"must be {_described(hint)}, not {value!r:.80}"
                raise UsageError(f"{type(self).__name__}: {name} {problem}") from None
        if (fault := next(self._faults(), None)) is not None:
            raise UsageError(f"{type(self).__name__}: {fault}")

    def _faults(self) -> abc.Iterator[str]:
        """What is wrong with values that have the right types."""
        return iter(())

    def replace(self, **changes: Any) -> Self:
        """A variant."""
        if unknown := changes.keys() - {field.name for field in dataclasses.fields(self)}:
            raise UsageError(f"{type(self).__name__} has no field {min(unknown)}")
        return dataclasses.replace(self, **changes)


def hints_of(part: Part) -> dict[str, Any]:
    """The annotation of each field that unspool itself declares."""
    kind: type = type(part)
    return _hints(kind)


@cache
def _hints(kind: type) -> dict[str, Any]:
    own = next(base for base in kind.__mro__ if _KINDS.get(base.__name__, Part) is base)
    hints = get_type_hints(own)
    return {field.name: hints[field.name] for field in dataclasses.fields(own)}


def to_data(value: Any, path: str) -> Any:
    """JSON data, without the fields that have their defaults. `path` names `value` in errors."""
    if isinstance(value, Part) and _KINDS.get(type(value).__name__) is type(value):
        fields = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        changed = {field.name: item for field, item in fields if item != _default_of(field)}
        return {_TAG: type(value).__name__, **to_data(changed, path)}
    if isinstance(value, dict):
        return {key: to_data(item, f"{path}.{key}") for key, item in value.items()}
    if isinstance(value, tuple):
        return [to_data(item, path) for item in value]
    if isinstance(value, Enum):
        return value.name.lower()
    if value is None or isinstance(value, str | int):
        return value
    raise UsageError(f"{path} is code, which has no JSON form")


def from_data(data: Any) -> Any:
    if isinstance(data, list):
        return list(map(from_data, data))
    if not isinstance(data, dict):
        return data
    fields = {key: from_data(value) for key, value in data.items()}
    if not isinstance(fields.get(_TAG), str):
        return fields
    name = fields.pop(_TAG)
    if name not in _KINDS or name.startswith("_"):
        raise UsageError(f"there is no part {name!r:.80}; it may be from a later unspool")
    try:
        return _KINDS[name](**fields)
    except TypeError as error:  # a field that is unknown or missing, or an abstract part
        raise UsageError(str(error).replace(".__init__()", "")) from None


def _default_of(field: dataclasses.Field[Any]) -> Any:
    return field.default_factory() if callable(field.default_factory) else field.default


class _Mismatch(Exception):
    pass


def _conformed(value: Any, hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        for choice in arguments:
            try:
                return _conformed(value, choice)
            except _Mismatch:
                continue
    elif origin is abc.Sequence:
        if isinstance(value, str | Part):
            value = [value]
        if isinstance(value, abc.Collection) and not isinstance(value, abc.Mapping):
            return tuple(_conformed(item, arguments[0]) for item in value)
    elif origin is tuple:
        if isinstance(value, list | tuple) and len(value) == len(arguments):
            return tuple(map(_conformed, value, arguments))
    elif origin is abc.Mapping:
        if isinstance(value, abc.Mapping) and all(isinstance(key, str) for key in value):
            return {key: _conformed(item, arguments[1]) for key, item in value.items()}
    elif origin is Literal:
        if value in arguments:
            return value
    elif isinstance(value, origin or hint):
        return value
    elif isinstance(value, str) and value.upper() in getattr(hint, "__members__", ()):
        return hint[value.upper()]  # an enum's member, by its name
    raise _Mismatch


def _described(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return " or ".join(map(_described, arguments))
    if origin is abc.Sequence:
        return f"a list, each item {_described(arguments[0])}"
    if origin is tuple:
        return f"a pair ({', '.join(map(_described, arguments))})"
    if origin is abc.Mapping:
        return f"a mapping of names to {_described(arguments[1])}"
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin is None and issubclass(hint, Enum):
        return f"one of {', '.join(hint.__members__).lower()}"
    words = {str: "a string", bool: "true or false", type(None): "None"}
    return words.get(origin or hint) or f"a part of the kind {hint.__name__}"
