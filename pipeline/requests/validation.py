"""Checks a call's arguments against its tool's schema, with `jsonschema`.

Nothing is ever fetched: a `$ref` that leads outside its schema demands nothing, as in a grammar.
"""

import json
import re
from collections.abc import Hashable, Iterator, Mapping
from fractions import Fraction
from functools import cache, lru_cache
from itertools import pairwise
from math import isfinite
from typing import Any, Final

import regex

from unspool.events import RequestError
from unspool.extras import needs_extra

_PATTERN_SECONDS: Final = 0.5
_UNCHECKABLE: Final = (
    RecursionError,
    TimeoutError,
    OverflowError,
    regex.error,
    re.error,  # `unevaluatedProperties` reads patterns with `re`
    AttributeError,  # a `$ref` to something that is not a schema
)


class SchemaCheck:
    """A check for `check_calls`. Its reasons quote the schema, and never the model's text."""

    def __init__(self, schemas: Mapping[str, Any]) -> None:
        self._schemas = {name: json.dumps(schema or {}) for name, schema in schemas.items()}
        for name, text in self._schemas.items():
            if isinstance(fault := _validator(text), str):
                raise RequestError("tools", f"must have valid schemas, but in {name!r:.80} {fault}")

    def __call__(self, name: str, arguments: dict[str, Any]) -> str | None:
        if name not in self._schemas:
            return None
        try:
            error = next(_validator(self._schemas[name]).iter_errors(arguments), None)
        except _UNCHECKABLE:
            return "The arguments cannot be checked against the tool's schema."
        if error is None:
            return None
        steps = list(error.absolute_schema_path)
        keys = [str(key) for word, key in pairwise(steps) if word == "properties"]
        subject = f"The argument {'.'.join(keys)}" if keys else "The object of arguments"
        if error.validator is None:  # the schema `false`
            return f"{subject} holds a value where its schema allows none."
        if error.validator == "required":
            return f"{subject} is incomplete: {error.message}."
        return f"{subject} breaks its schema's {error.validator}: {error.validator_value!r:.200}."


@lru_cache(maxsize=512)
def _validator(text: str) -> Any:
    """The validator of a schema, or a string that says why there can be none."""
    with needs_extra("validate"):
        from jsonschema import (
            Draft4Validator,
            Draft7Validator,
            Draft202012Validator,
            exceptions,
            validators,
        )
        from referencing import Registry

    schema = json.loads(text)
    is_labelled = isinstance(schema, dict) and isinstance(schema.get("$schema"), str)
    # Many tools follow an older draft and do not say so.
    drafts: list[Any] = [Draft202012Validator, Draft7Validator, Draft4Validator]
    if is_labelled:
        drafts.insert(0, validators.validator_for(schema, Draft202012Validator))
    faults = []
    for kind in drafts:
        try:
            kind.check_schema(schema, format_checker=None)
        except exceptions.SchemaError as error:
            faults.append(f"at {error.json_path}: {error.message:.200}")
        except RecursionError:
            faults.append("it nests too deeply")
        else:
            unlabelled = {key: value for key, value in schema.items() if key != "$schema"}
            return _extended(kind)(unlabelled, registry=Registry())
    return faults[0]


@cache
def _extended(kind: Any) -> Any:
    from jsonschema import ValidationError, validators
    from referencing.exceptions import Unresolvable

    def reference(*arguments: Any) -> Iterator[Any]:
        try:
            yield from kind.VALIDATORS["$ref"](*arguments)
        except Unresolvable:
            return

    def pattern(validator: Any, wanted: str, value: Any, schema: Any) -> Iterator[Any]:
        if isinstance(value, str) and not _matches(wanted, value):
            yield ValidationError("no match")

    def by_pattern(validator: Any, patterns: Any, value: Any, schema: Any) -> Iterator[Any]:
        for key in value if isinstance(value, dict) else ():
            for wanted, inner in patterns.items():
                if _matches(wanted, key):
                    yield from validator.descend(value[key], inner, key, wanted)

    def additional(validator: Any, inner: Any, value: Any, schema: Any) -> Iterator[Any]:
        if isinstance(value, dict):
            patterns = schema.get("patternProperties", ())
            rest = {k: v for k, v in value.items() if not any(_matches(p, k) for p in patterns)}
            named = {"properties": schema.get("properties", {})}
            yield from kind.VALIDATORS["additionalProperties"](validator, inner, rest, named)

    def multiple(validator: Any, step: float, value: Any, schema: Any) -> Iterator[Any]:
        if validator.is_type(value, "number") and _as_written(value) % _as_written(step):
            yield ValidationError("not a multiple")

    def unique(validator: Any, wanted: bool, value: Any, schema: Any) -> Iterator[Any]:
        if wanted and isinstance(value, list) and len(set(map(_identity, value))) < len(value):
            yield ValidationError("an item is repeated")

    extend: Any = validators.extend
    keywords = {
        "$ref": reference,
        "pattern": pattern,
        "patternProperties": by_pattern,
        "additionalProperties": additional,
        "multipleOf": multiple,
        "uniqueItems": unique,  # the library compares every pair
    }
    return extend(kind, keywords)


def _identity(value: Any) -> Hashable:
    """Equal for the values that JSON Schema calls equal: 1 is 1.0, and is not true."""
    if isinstance(value, dict):
        return frozenset((key, _identity(member)) for key, member in value.items())
    if isinstance(value, list):
        return tuple(map(_identity, value))
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _matches(pattern: str, text: str) -> bool:
    # Unlike `re`, `regex` knows JavaScript's \p{L}, and can give up on a pattern that explodes.
    return regex.search(pattern, text, timeout=_PATTERN_SECONDS) is not None


def _as_written(number: float) -> Fraction:
    """The decimal that JSON spelled: in binary, 19.99 is no multiple of 0.01."""
    return Fraction(repr(number) if isinstance(number, float) and isfinite(number) else number)
