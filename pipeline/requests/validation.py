"""Checks a call's arguments against its tool's schema, with `jsonschema`.

Nothing is ever fetched: a `$ref` that leads outside its schema demands nothing, as in a grammar.
"""

import json
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, Final

import regex

from unspool.events import RequestError
from unspool.runtime.extras import needs_extra

_PATTERN_SECONDS: Final = 0.5


class SchemaCheck:
    """A check for `check_calls`. Its reasons quote the schema, and never the model's text."""

    def __init__(self, schemas: Mapping[str, Any]) -> None:
        self._schemas = {name: json.dumps(schema or {}) for name, schema in schemas.items()}
        for name, text in self._schemas.items():
            if isinstance(fault := _validator(text), str):
                raise RequestError("tools", f"must have valid schemas, but in {name!r:.80} {fault}")

    def __call__(self, name: str, arguments: dict[str, Any]) -> str | None:
        if name not in self._schemas:
            return "The tool was not offered."
        try:
            error = next(_validator(self._schemas[name]).iter_errors(arguments), None)
        except (RecursionError, TimeoutError, OverflowError, regex.error):
            return "The arguments cannot be checked against the tool's schema."
        if error is None:
            return None
        steps = list(error.absolute_schema_path)
        keys = [str(key) for word, key in pairwise(steps) if word == "properties"]
        subject = f"The argument {'.'.join(keys)}" if keys else "The object of arguments"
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
        # Unlike `re`, `regex` knows JavaScript's \p{L}, and can give up on a pattern that explodes.
        if isinstance(value, str) and not regex.search(wanted, value, timeout=_PATTERN_SECONDS):
            yield ValidationError("no match")

    extend: Any = validators.extend
    return extend(kind, {"$ref": reference, "pattern": pattern})
