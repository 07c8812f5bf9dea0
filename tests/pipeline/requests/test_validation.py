import pytest

import unspool

CENTS = {"properties": {"a": {"multipleOf": 0.01}}}
WORDS = {"patternProperties": {r"^\p{L}+$": {"type": "string"}}, "additionalProperties": False}


def parse(schema, arguments):
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    pipeline = unspool.pipeline_for("hermes", tools=tools, validate=True)
    return pipeline.parse(f'<tool_call>{{"name": "f", "arguments": {arguments}}}</tool_call>')


@pytest.mark.parametrize(
    ("schema", "arguments"),
    [(CENTS, '{"a": 19.99}'), (CENTS, '{"a": 3}'), (CENTS, '{"a": "x"}'), (WORDS, '{"é": "x"}')],
)
def test_valid_arguments_pass(schema, arguments):
    assert [call.name for call in parse(schema, arguments).tool_calls] == ["f"]


@pytest.mark.parametrize(
    ("schema", "arguments", "reason"),
    [
        (CENTS, '{"a": 19.995}', "multipleOf"),
        (CENTS, '{"a": 1e999}', "cannot be checked"),
        (WORDS, '{"é": 1}', "type"),
        (WORDS, '{"1": "x"}', "additionalProperties"),
        ({"properties": {"a": False}}, '{"a": 1}', "allows none"),
        ({"properties": {"a": {"$ref": "#/required"}}, "required": ["a"]}, '{"a": 1}', "checked"),
    ],
)
def test_a_refusal_says_why(schema, arguments, reason):
    message = parse(schema, arguments)
    assert message.tool_calls == []
    assert reason in message.aborted_calls[0].reason
