"""Typing raw values by a tool's schema."""

import ast
import json

import pytest
from hypothesis import given

from support.strategies import values
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.calls.transcoder import python_to_json
from unspool.stages.calls.values import type_value

DEFINITIONS = {
    "n": {"type": "integer"},
    "a/b": {"$ref": "#/$defs/n"},
    "loop": {"anyOf": [{"$ref": "#/$defs/loop"}, {"type": "boolean"}]},
}


def argument_kinds(parameters, key):
    return Toolbox({"f": parameters}).kinds("f", key)


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        ({"type": "number"}, "1.10", "1.10"),
        ({"type": "integer"}, "9" * 5000, "9" * 5000),
        ({"type": "integer"}, " 007\n", "7"),
        ({"type": "int64"}, "-3", "-3"),
        ({"type": "number"}, ".5", "0.5"),
        ({"type": "number"}, "NaN", None),
        ({"type": "integer"}, "many", None),
        ({"type": "integer"}, '1, "admin": true', None),
        ({"type": "bool"}, "True", "true"),
        ({"type": ["string", "null"]}, "null", "null"),
        ({"type": "string", "nullable": True}, "null", "null"),
        ({"type": ["string", "integer"]}, "007", '"007"'),
        ({"type": ["string", "object"]}, "42", '"42"'),
        ({"type": ["string", "object"]}, '{"a":1}', '{"a":1}'),
        ({"type": "array"}, "['a', None, (1, 2),]", '["a", null, [1, 2]]'),
        ({"enum": [1, 2]}, "2", "2"),
        ({"enum": ["1", 2]}, "1", '"1"'),
        ({"anyOf": [{"type": "integer"}, {}]}, "hello", '"hello"'),
        ({"const": True}, "true", "true"),
        ({"$ref": "#/$defs/a~1b"}, "3", "3"),
        ({"$ref": "#/$defs/loop"}, "false", "false"),
        ({"allOf": [{"type": ["string", "number"]}, {"type": "integer"}]}, "3", "3"),
        ({"oneOf": [{"type": "null"}, {"$ref": "#/$defs/n"}]}, "3", "3"),
    ],
)
def test_a_value_takes_the_type_that_its_schema_allows(schema, text, expected):
    kinds = argument_kinds({"properties": {"x": schema}, "$defs": DEFINITIONS}, "x")
    assert type_value(text, kinds, 128) == expected


@pytest.mark.parametrize(
    "parameters",
    [
        None,
        3,
        {"properties": []},
        {"properties": {"x": True}},
        {"properties": {"x": {"$ref": "#/no"}}},
        {"$ref": "#"},
    ],
)
def test_what_a_schema_does_not_type_is_a_string(parameters):
    assert argument_kinds(parameters, "x").only_text


def test_properties_are_found_through_the_root():
    inner = {"properties": {"x": {"type": "integer"}}}
    for root in (
        {"$ref": "#/$defs/i"},
        {"allOf": [inner]},
        {"additionalProperties": {"type": "integer"}},
    ):
        assert argument_kinds(root | {"$defs": {"i": inner}}, "x").types == {"integer"}


@given(values)
def test_python_literals_become_the_same_json(value):
    assert json.loads(python_to_json(repr(value), 128)) == ast.literal_eval(repr(value))


@pytest.mark.parametrize(
    "text", ["", "[1,,2]", "(1)", "{1, 2}", "'a' 'b'", "f(1)", "[1", "1]", "'a", "1}", "'\\x'"]
)
def test_what_is_no_literal_is_refused(text):
    assert python_to_json(text, 128) is None
