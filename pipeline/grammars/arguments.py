"""Grammars for a call's arguments and for a JSON answer, from their schemas.

A keyword that cannot be enforced without refusing right output is left out: a grammar that is too
loose costs a retry, and one that is too tight makes a right answer impossible.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Final

from unspool.grammars import tags
from unspool.grammars.ebnf import Budget, Rules
from unspool.grammars.literal_values import (
    MAX_WHITESPACE,
    ORDERS,
    Literals,
    Notation,
    is_open,
    objects,
)
from unspool.grammars.quoting import CONTROLS, Quoting
from unspool.grammars.raw_values import ElementSpelling, ElementValues, RawValues, TaggedSpelling
from unspool.grammars.strings import Strings
from unspool.requests.chat_request import Json
from unspool.stages.calls.schema import read_schema
from unspool.stages.calls.shapes import Schema, Shape

_ESCAPES: Final = tuple(zip('\b\f\n\r\t\\"', 'bfnrt\\"', strict=True))
_JSON_STRING: Final = Quoting('"', '"', CONTROLS + '\\"', (), (*_ESCAPES, ("/", "/")), (("u", 4),))
_PYTHON: Final = Notation(
    quotings=[
        Quoting(
            q, q, f"{CONTROLS}\\{q}", (), (*_ESCAPES, ("'", "'")), (("x", 2), ("u", 4), ("U", 8))
        )
        for q in "'\""
    ],
    words={True: ["True"], False: ["False"], None: ["None"]},
)
_NOT_IN_NAMES: Final = "".join(
    c for c in map(chr, range(128)) if not c.isalnum() and c not in "_-.$"
)
_PYTHON_KEYWORDS: Final = replace(
    _PYTHON, bare_keys=(Quoting("", "", _NOT_IN_NAMES + "\u201c"), r"^[^\s\d.-]"), colon="="
)
_SCALARS: Final = ("string", "integer", "number", "boolean", "null")


class ValueGrammars:
    """Makes the values of one grammar, and raises `RequestError` once they are too large."""

    def __init__(self) -> None:
        self._budget = Budget()

    def json_arguments(self, parameters: Any) -> Json:
        """One JSON object."""
        shapes = objects(self._read(parameters))
        if len(shapes) == 1 and (flat := _flat_object(shapes[0])):
            return self._counted(flat)
        json = self._literals(_json(()))
        choices = (json.enclose("object", *json.members(s, arguments=True)) for s in shapes)
        return json.rules.grammar(tags.any_of(choices))

    def json_answer(self, schema: Any, excludes: Sequence[str]) -> Json:
        """Any JSON value, with none of `excludes` in its strings and keys."""
        root, json = self._read(schema, "response_format"), self._literals(_json(tuple(excludes)))
        return json.rules.grammar(json.value(root))

    def tagged_arguments(
        self, parameters: Any, spelling: TaggedSpelling, strict: bool = True
    ) -> Json:
        """Keys and raw values. Unless `strict`, any whose values the parser can type."""
        root, json = self._read(parameters), self._literals(_json(spelling.excludes))
        values = RawValues(root, spelling, json)
        node = values.arguments() if strict else values.any_arguments()
        return json.rules.grammar(node) if json.rules else self._counted(node)

    def nested_arguments(
        self, parameters: Any, spelling: ElementSpelling, strict: bool = True
    ) -> Json:
        """Elements whose tag is the key. Unless `strict`, any whose values the parser can type."""
        root, rules = self._read(parameters), Rules(self._budget)
        values = ElementValues(rules, Strings(rules, self._budget), spelling)
        return rules.grammar(values.arguments(root) if strict else values.any_arguments(root))

    def braced_arguments(self, parameters: Any, quote: str, excludes: Sequence[str]) -> Json:
        """{key:`quote`text`quote`,n:[1,2]}, in which nothing is escaped."""
        shapes = objects(self._read(parameters))
        braced = self._literals(_braced(quote, tuple(excludes)))
        choices = (braced.enclose("object", *braced.members(s, arguments=True)) for s in shapes)
        return braced.rules.grammar(tags.any_of(choices))

    def python_arguments(self, parameters: Any) -> Json:
        """What stands between the parentheses of f(a='x', b=[1, None])."""
        root, values = self._read(parameters), self._literals(_PYTHON)
        keywords = Literals(values.rules, values.strings, _PYTHON_KEYWORDS)
        return values.rules.grammar(keywords.arguments(root, values))

    def _read(self, schema: Any, field: str = "tools") -> Schema:
        self._budget.field = field
        return read_schema(schema, self._budget.read)

    def _literals(self, notation: Notation) -> Literals:
        rules = Rules(self._budget)
        return Literals(rules, Strings(rules, self._budget), notation)

    def _counted(self, node: Json) -> Json:
        self._budget.spend(len(repr(node)))
        return node


def json_as_declared(schema: Any) -> Json:
    """Rules in place of a `json_schema` node, which has its keys in the declared order only."""
    values = ValueGrammars()
    json = values._literals(replace(_json(()), orders=ORDERS[:1]))
    return json.rules.grammar(json.value(values._read(schema)))


@lru_cache(maxsize=64)
def _json(excludes: tuple[str, ...]) -> Notation:
    return Notation(quotings=[replace(_JSON_STRING, excludes=excludes)], indented=True)


@lru_cache(maxsize=64)
def _braced(quote: str, excludes: tuple[str, ...]) -> Notation:
    bare = Quoting("", "", CONTROLS + "{}[](),:;='\"\u201c" + quote[0], excludes)
    return Notation(
        quotings=[Quoting(quote, quote, excludes=excludes)],
        # Jinja writes null as None, and its `dictsort` ignores case.
        words={None: ["None"]},
        orders=(*ORDERS, lambda keys, required: sorted(keys, key=str.lower)),
        bare_keys=(bare, r"^\S"),
    )


def _flat_object(shape: Shape) -> Json | None:
    """xgrammar's own node, for what it is sure to get right: plain scalars under plain keys."""
    kinds = {}
    for key in shape.keys:
        value = shape.member(key)
        plain = all(s.plain and s.kind in _SCALARS for s in value.shapes) and not value.impossible
        if not (plain and key.isascii() and key.isidentifier()):
            return None
        kinds[key] = {"anyOf": [{"type": s.kind} for s in value.shapes]}
    if is_open(shape, arguments=True) or shape.needs_any_key:
        return None
    closed = {"type": "object", "required": list(shape.required), "additionalProperties": False}
    orders = dict.fromkeys(tuple(order(kinds, shape.required)) for order in ORDERS)
    return tags.any_of(
        tags.json_value(closed | {"properties": {key: kinds[key] for key in keys}})
        | {"max_whitespace_cnt": MAX_WHITESPACE}
        for keys in orders
    )
