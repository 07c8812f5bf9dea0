"""Rewrites JSON schemas, as people write them, into the part that xgrammar enforces rightly.

A keyword that it cannot compile, or that makes it refuse valid output, is left out: a grammar
that is too loose costs a retry, and one that is too tight makes a right answer impossible.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, Final

from unspool.events import RequestError
from unspool.grammars import tags
from unspool.requests.chat_request import Json
from unspool.stages.calls.schema import resolve, type_named

KINDS: Final = ("string", "number", "boolean", "null", "object", "array")

Order = Callable[[Sequence[str], Sequence[str]], list[str]]
ORDERS: Final[tuple[Order, ...]] = (
    lambda keys, required: list(keys),
    lambda keys, required: sorted(keys),
    lambda keys, required: sorted(keys, key=lambda key: (key not in required, key)),
)
"""Models write keys in the order that their prompt shows: declared, sorted, or required first."""

_COMBINERS: Final = ("$ref", "allOf", "anyOf", "oneOf")
_BOUNDS: Final = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_FORMATS: Final = ("date", "time", "date-time", "uuid")
_MAX_ALTERNATIVES: Final = 256
_MAX_EXPANSIONS: Final = 8

# xgrammar matches a pattern whole, and against the JSON text, so it must admit no quote or escape.
_safe_pattern = re.compile(
    r"\^(?:[\w :@/,-]|\\[dw.+-]|\[(?:[a-z]-[a-z]|[A-Z]-[A-Z]|\d-\d|\\[dw.-]|[\w :@/.+])+-?\]"
    r"|\{\d{1,3}(?:,\d{0,3})?\}|[+*?])+\$",
    re.ASCII,
).fullmatch


def json_node(schema: Any, root: Any, excludes: Sequence[str] = ()) -> Json:
    """A JSON value that fits `schema`, whose references point into `root`."""
    return tags.any_of(
        tags.json_value(_Rewriter(root, order).standalone(schema), excludes) for order in ORDERS
    )


def alternatives(schema: Any, root: Any) -> list[Json]:
    """`schema` as a union of schemas with no `$ref`, `allOf` or union at their top."""
    found = list(islice(_expand(schema, root, ()), _MAX_ALTERNATIVES + 1))
    if len(found) > _MAX_ALTERNATIVES:
        raise RequestError(
            "tools", f"must have no schema with over {_MAX_ALTERNATIVES} alternatives"
        )
    return found


def constants_of(schema: Json) -> list[Any]:
    if "const" in schema:
        return [schema["const"]]
    return schema["enum"] if isinstance(schema.get("enum"), list) else []


def kinds_of(schema: Json) -> list[str]:
    declared = schema.get("type")
    kinds = [type_named(word) for word in (declared if isinstance(declared, list) else [declared])]
    if not declared or "any" in kinds:
        return list(KINDS)
    return list(dict.fromkeys(kinds + ["null"] * (schema.get("nullable") is True)))


def members_of(schema: Json) -> tuple[Json, list[str]]:
    """An object's properties, the required ones among them even if it does not declare them."""
    properties, required = schema.get("properties"), schema.get("required")
    needed = [key for key in required if isinstance(key, str)] if isinstance(required, list) else []
    declared = properties if isinstance(properties, dict) else {}
    return declared | {key: {} for key in needed if key not in declared}, needed


class _Rewriter:
    def __init__(self, root: Any, order: Order) -> None:
        self._root, self._order = root, order
        self._names: dict[str, str] = {}
        self._definitions: Json = {}

    def standalone(self, schema: Any) -> Json:
        result = self._rewrite(schema, _MAX_EXPANSIONS)
        return result | {"$defs": self._definitions} if self._definitions else result

    def _rewrite(self, schema: Any, expansions: int) -> Json:
        if not isinstance(schema, dict):
            return {}
        words = [word for word in _COMBINERS if schema.get(word)]
        alone = len(words) == 1 and not schema.keys() & {"properties", "required", "items", "enum"}
        if alone and words == ["$ref"]:
            return self._reference(schema)
        if alone and (words != ["allOf"] or len(schema["allOf"]) == 1):
            # Not expanded, so that references stay references and may be circular.
            shared = {"type": schema["type"]} if "type" in schema else {}
            return _union([self._rewrite(_merged(m, shared), expansions) for m in schema[words[0]]])
        if words and not expansions:
            return {}
        left = expansions - bool(words)
        return _union(
            [form for one in alternatives(schema, self._root) for form in self._forms(one, left)]
        )

    def _reference(self, schema: Json) -> Json:
        reference = str(schema["$ref"])
        if reference not in self._names:
            name = self._names[reference] = f"d{len(self._names)}"
            choices = alternatives({"$ref": reference}, self._root)
            forms = [form for one in choices for form in self._forms(one, _MAX_EXPANSIONS)]
            self._definitions[name] = _union(forms)
        return {"$ref": f"#/$defs/{self._names[reference]}"}

    def _forms(self, schema: Json, expansions: int) -> list[Json]:
        if constants := constants_of(schema):
            return [{"enum": constants + [None] * (schema.get("nullable") is True)}]
        kinds = kinds_of(schema)
        if len(kinds) == len(KINDS) and not schema.keys() & {"properties", "items"}:
            return [{}]
        if not schema.get("type"):
            kinds = ["object" if "properties" in schema else "array"]
        return [{"type": kind, **self._keywords(schema, kind, expansions)} for kind in kinds]

    def _keywords(self, schema: Json, kind: str, expansions: int) -> Json:
        if kind == "string":
            pattern = schema.get("pattern")
            if isinstance(pattern, str) and len(pattern) < 200 and _safe_pattern(pattern):
                return {"pattern": pattern}
            return {"format": schema["format"]} if schema.get("format") in _FORMATS else {}
        if kind == "integer":
            return _integers(schema, _BOUNDS, 2**62)
        if kind == "array":
            items, tuple_items = schema.get("items"), schema.get("prefixItems")
            if isinstance(tuple_items := items if isinstance(items, list) else tuple_items, list):
                return {"prefixItems": [self._rewrite(item, expansions) for item in tuple_items]}
            return {
                "items": self._rewrite(items, expansions),
                **_integers(schema, ("minItems", "maxItems"), 256),
            }
        if kind != "object":
            return {}
        properties, required = members_of(schema)
        keys = self._order([key for key in properties if properties[key] is not False], required)
        others = schema.get("additionalProperties", not schema.get("properties"))
        return {
            "properties": {key: self._rewrite(properties[key], expansions) for key in keys},
            "required": required,
            "additionalProperties": others is not False
            and (self._rewrite(others, expansions) or True),
        }


def _integers(schema: Json, keywords: Sequence[str], limit: int) -> Json:
    return {
        k: schema[k] for k in keywords if type(schema.get(k)) is int and abs(schema[k]) <= limit
    }


def _union(forms: list[Json]) -> Json:
    if not forms or {} in forms:
        return {}
    return forms[0] if len(forms) == 1 else {"anyOf": forms}


def _expand(schema: Any, root: Any, followed: tuple[str, ...]) -> Iterator[Json]:
    if not isinstance(schema, dict):
        yield from () if schema is False else [{}]
        return
    word = next((word for word in _COMBINERS if schema.get(word)), None)
    if word is None:
        yield schema
        return
    rest = {key: value for key, value in schema.items() if key != word}
    if word == "$ref":
        if schema[word] not in followed:
            yield from _expand(
                _merged(resolve(schema, root), rest), root, (*followed, schema[word])
            )
        return
    members = schema[word]
    if word == "allOf":
        members, rest = members[:1], rest | {"allOf": members[1:]}
    for member in members:
        for part in _expand(member, root, followed):
            yield from _expand(_merged(part, rest), root, followed)


def _merged(one: Any, other: Json) -> Json:
    """Both schemas at once. Where they disagree on a keyword, the first stands."""
    one = one if isinstance(one, dict) else {}
    merged: Json = other | one
    for keyword in ("allOf", "required"):
        if isinstance(one.get(keyword), list) and isinstance(other.get(keyword), list):
            merged[keyword] = other[keyword] + [
                item for item in one[keyword] if item not in other[keyword]
            ]
    mine, theirs = one.get("properties"), other.get("properties")
    if isinstance(mine, dict) and isinstance(theirs, dict):
        shared = {key: {"allOf": [mine[key], theirs[key]]} for key in mine if key in theirs}
        merged["properties"] = theirs | mine | shared
    return merged
