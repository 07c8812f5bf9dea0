"""A regular expression written with single backslashes, wherever a call holds JSON."""

import pytest

import unspool
from support import tool
from support.own_formats import SYNTAXES
from support.streams import calls_of, codes_of, frames_of
from unspool import ArgumentsDelta, CallEnd, Message, ToolCall
from unspool.formats import format_for
from unspool.testing import check_chunkings

pytestmark = pytest.mark.usefixtures("unlogged")
TOOLS = [tool("grep", pattern="string", path="string")]
ARGUMENTS = r'{"path": "a\tb", "pattern": "HERE", "then": "\n"}'


def written(format):
    return format.write(Message(tool_calls=[ToolCall("", "grep", ARGUMENTS)]), thinking=False)


TEXTS = {format.name: (format, written(format)) for format in SYNTAXES}
TEXTS = {name: case for name, case in TEXTS.items() if ARGUMENTS in case[1]}
TEXTS["JSON in a tagged call"] = (
    format_for("muse"),
    f'<atem:function_calls><atem:invoke name="grep">{ARGUMENTS}</atem:invoke>',
)
every_shape = pytest.mark.parametrize(("format", "text"), TEXTS.values(), ids=TEXTS)


def read(format, text):
    pipeline = unspool.pipeline_for(format, tools=TOOLS, thinking=False)
    return check_chunkings(pipeline, text, cuts=8)


@every_shape
def test_a_backslash_that_escapes_nothing_is_kept(format, text):
    pattern = r"\d+\.\s\{\,\:\}\[\]\<\é\ $"
    text = text.replace("HERE", pattern)
    message = read(format, text)
    assert calls_of(message) == [("grep", {"path": "a\tb", "pattern": pattern, "then": "\n"})]
    assert "irregular_syntax" in codes_of(message)
    events = [event for frame in frames_of(format, text, thinking=False) for event in frame]
    sent = "".join(event.text for event in events if isinstance(event, ArgumentsDelta))
    assert [sent] == [event.arguments for event in events if isinstance(event, CallEnd)]


@every_shape
@pytest.mark.parametrize("pattern", [r"\bid\d", r"\d+\b"])
def test_beside_a_true_escape_it_has_two_readings(format, text, pattern):
    message = read(format, text.replace("HERE", pattern))
    assert (message.tool_calls, [c.code for c in message.aborted_calls]) == ([], ["invalid_json"])


@pytest.mark.parametrize("escape", [*"\"\\/bfnrt'av01\n", "u00e9", "x41", "N{DASH}", "U0001F600"])
def test_every_escape_of_json_python_or_javascript_counts(escape):
    format, text = TEXTS["hermes"]
    for pattern in (f"\\d\\{escape}", f"\\{escape}\\d"):
        message = read(format, text.replace("HERE", pattern))
        assert (message.tool_calls, len(message.aborted_calls)) == ([], 1)


def test_a_name_holds_no_such_backslash():
    text = r'<tool_call>{"name": "read\_file", "arguments": {}}</tool_call>'
    assert codes_of(unspool.pipeline_for("hermes").parse(text)) == ["invalid_json"]


@pytest.mark.parametrize("text", [r'{"\d": 1}', r'{"name": "\d"}', r'{"name": "f", "a": "\,"}'])
def test_an_answer_that_is_no_call_keeps_its_text(text):
    message = read("llama3", text)
    assert (message.content, message.tool_calls, message.aborted_calls) == (text, [], [])


@pytest.mark.parametrize("name", ["qwen3_coder", "glm", "deepseek", "kimi_k3", "minimax_m3"])
def test_json_in_a_raw_value_follows_the_same_rule(name):
    pipeline = unspool.pipeline_for(name, tools=[tool("grep", patterns="array")], thinking=False)
    call = ToolCall("", "grep", '{"patterns": 12345}')
    text = format_for(name).write(Message(tool_calls=[call]), thinking=False)
    message = check_chunkings(pipeline, text.replace("12345", r'["\d\.", "\n"]'), cuts=8)
    assert calls_of(message) == [("grep", {"patterns": [r"\d\.", "\n"]})]
    assert "irregular_syntax" in codes_of(message)
    for value in (r'["\bid\d"]', r'["\d\b"]'):
        message = pipeline.parse(text.replace("12345", value))
        assert (message.tool_calls, len(message.aborted_calls)) == ([], 1)


@pytest.mark.parametrize("name", ["hermes", "kimi_k2"])
def test_so_do_arguments_in_a_string(name):
    format, text = TEXTS[name]
    message = read(format, text.replace(ARGUMENTS, r'"{\"pattern\": \"\\d+\"}"'))
    assert calls_of(message) == [("grep", {"pattern": r"\d+"})]
    assert not read(format, text.replace(ARGUMENTS, r'"{\"pattern\": \"\\d\\b\"}"')).tool_calls
