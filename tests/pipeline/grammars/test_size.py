"""A grammar grows with its schema, and no faster."""

import json

import pytest

import unspool

every_syntax = pytest.mark.parametrize(
    "model", ["kimi_k2", "kimi_k3", "qwen3_xml", "gemma4", "llama4"]
)


def size_of(model, parameters):
    body = {
        "messages": [{"role": "user", "content": "?"}],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": parameters}}],
        "tool_choice": "required",
    }
    return len(json.dumps(unspool.structural_tag(body, model)))


def reference(name):
    return {"$ref": f"#/$defs/{name}"}


def linked(count):
    """Refers to itself as OpenAPI 3.0 does, with each description beside an `allOf`."""
    links = {f"k{n}": {"allOf": [reference("n"), {"description": str(n)}]} for n in range(count)}
    return {"properties": {"x": reference("n")}, "$defs": {"n": {"properties": links}}}


def chained(count):
    definitions = {str(n): reference(n + 1) for n in range(count)} | {
        str(count): {"type": "integer"}
    }
    return {"properties": {"x": reference(0)}, "$defs": definitions}


def doubling(count):
    definitions = {
        str(n): {"properties": {"a": reference(n + 1), "b": reference(n + 1)}} for n in range(count)
    }
    return {"properties": {"x": reference(0)}, "$defs": definitions}


def optional(count):
    return {"properties": {f"k{n}": {"type": "array"} for n in range(count)}}


@every_syntax
@pytest.mark.parametrize("schema", [linked, chained, doubling, optional])
def test_ten_times_the_schema_is_about_ten_times_the_grammar(model, schema):
    assert size_of(model, schema(200)) < 15 * size_of(model, schema(20))


@every_syntax
def test_unions_that_multiply_are_refused(model):
    unions = [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(40)]
    with pytest.raises(unspool.RequestError, match="limited to 2,000,000 characters"):
        size_of(model, {"allOf": unions})


def test_the_parser_reads_a_schema_as_the_grammar_does():
    parameters = chained(200)
    parameters["properties"]["y"] = {"properties": {"a": {"type": "integer"}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": parameters}}]
    arguments = json.dumps({"x": 1, "y": {"a": 2}})
    call = unspool.ToolCall("", "f", arguments)
    text = unspool.formats.format_for("glm").write(
        unspool.Message(tool_calls=[call]), thinking=False
    )
    message = unspool.pipeline_for("glm", tools=tools, thinking=False).parse(text)
    assert message.tool_calls[0].arguments == arguments


@every_syntax
@pytest.mark.parametrize("lengths", [[32] * 100, range(61, 161)], ids=["alike", "different"])
def test_many_short_strings_are_not_refused(model, lengths):
    schemas = ({"properties": {"a": {"type": "string", "maxLength": most}}} for most in lengths)
    tools = [{"name": f"t{n}", "parameters": schema} for n, schema in enumerate(schemas)]
    body = {"messages": [{"role": "user", "content": "?"}], "tool_choice": "required"}
    grammar = unspool.structural_tag(body | {"tools": tools}, model)
    assert max(len(json.dumps(grammar)), len(grammar.gbnf)) < 4_000_000
