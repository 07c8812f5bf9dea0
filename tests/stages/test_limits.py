"""Past a limit the call is aborted, the limit is named, and the stream goes on."""

import json

import pytest

import unspool
from support import tool
from support.loops import LOOPS, places
from support.promises import check_any_output
from support.strategies import FORMATS, SAMPLE_TOOLS
from support.streams import calls_of, frames_of, groups
from unspool import CallAborted, Limits, Message, ToolCall, UsageError

TOOLS = [tool("f", s="string", o="array"), tool("g")]
every_format = pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@every_format
@pytest.mark.parametrize(
    ("limit", "name", "arguments"),
    [
        ({"call_chars": 300}, "f", {"s": "a" * 400}),
        ({"header_chars": 100}, "f" * 101, {}),
        ({"nesting": 4}, "f", {"o": nested(4)}),
    ],
    ids=["call_chars", "header_chars", "nesting"],
)
def test_a_call_past_a_limit_is_aborted_and_the_next_stands(format, limit, name, arguments):
    calls = [ToolCall("", name, json.dumps(arguments)), ToolCall("", "g", "{}")]
    text = format.write(Message(tool_calls=calls), thinking=True)
    options = {"tools": [*TOOLS, tool("f" * 101)], "thinking": True}
    assert len(check_any_output(format, [text], **options).tool_calls) == 2
    message = check_any_output(format, list(text), limits=Limits(**limit), **options)
    [(field, value)] = limit.items()
    # Once tracking stops, nothing in a bare JSON list shows where the next call begins.
    is_list = isinstance(format.calls, unspool.formats.EnvelopeList) or "name_as_key" in format.name
    unmarked = is_list and field == "nesting"
    assert calls_of(message) == ([] if unmarked else [("g", {})])
    assert [call.code for call in message.aborted_calls] == ["limit_exceeded"]
    assert f"{field}={value}" in message.diagnostics[-1].message


@every_format
def test_the_number_of_calls(format):
    text = format.write(Message(tool_calls=[ToolCall("", "g", "{}")] * 4), thinking=True)
    message = check_any_output(format, list(text), thinking=True, limits=Limits(calls=2))
    assert (len(message.tool_calls), len(message.aborted_calls)) == (2, 2)
    assert "calls=2" in message.diagnostics[-1].message


def test_whitespace_is_not_held_for_ever():
    head = "<tool_call>f<tool_sep><arg_key>s</arg_key><arg_value>a</arg_value>"
    frames = frames_of("hy_v3", [head, *"\n" * 1100])
    assert [type(event) for event in frames[1025]][-1] is CallAborted
    assert "whitespace=1024" in frames[-1][0].message


def test_a_header_that_never_ends_is_aborted_at_once_and_kept_in_blocks():
    frames = frames_of("kimi_k2", ["<|tool_call_begin|>", *["a" * 1000] * 200], thinking=False)
    assert [type(event) for event in frames[5]] == [CallAborted]
    kept = [event.raw for frame in frames[6:] for event in frame if hasattr(event, "message")]
    assert (max(map(len, kept)), sum(map(len, kept))) == (65_536, 200_019)


@every_format
def test_what_looping_models_write(format):
    for head in places(format).values():
        for unit in LOOPS.values():
            chunks = [head, *groups(unit * 150, 40)]
            check_any_output(format, chunks, "length", tools=SAMPLE_TOOLS, thinking=True)


def test_a_value_may_repeat_its_closing_marker_and_a_number_may_be_very_long():
    value, digits = "</arg_value> " * 500 + ".", "9" * 10_000
    text = (
        f"<tool_call>f<tool_sep><arg_key>s</arg_key><arg_value>{value}</arg_value>"
        f"<arg_key>o</arg_key><arg_value>[{digits}]</arg_value></tool_call>"
    )
    [call] = check_any_output("hy_v3", list(groups(text, 9)), tools=TOOLS).tool_calls
    assert call.arguments == f'{{"s": "{value}", "o": [{digits}]}}'


@pytest.mark.parametrize("model", ["hy_v3", "kimi_k2", "kimi_k3"])
def test_a_circular_schema(model):
    circular = tool("f", x={"$ref": "#/$defs/a"})
    definitions = {
        "a": {"$ref": "#/$defs/b"},
        "b": {"anyOf": [{"$ref": "#/$defs/a"}, {"type": "integer"}]},
    }
    circular["function"]["parameters"]["$defs"] = definitions
    body = {"messages": [{"role": "user"}], "tools": [circular], "tool_choice": "required"}
    assert '"integer"' in json.dumps(unspool.structural_tag(body, model))
    text = unspool.formats.format_for(model).write(
        Message(tool_calls=[ToolCall("", "f", '{"x": 3}')])
    )
    assert calls_of(unspool.pipeline_for(model, tools=[circular]).parse(text)) == [("f", {"x": 3})]


@pytest.mark.parametrize("limit", [{"calls": 0}, {"nesting": 1000}, {"call_chars": "9"}])
def test_a_limit_must_make_sense(limit):
    with pytest.raises(UsageError, match=next(iter(limit))):
        Limits(**limit)
