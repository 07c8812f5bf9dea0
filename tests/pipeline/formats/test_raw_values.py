"""Raw values arrive as the model meant them, or not at all, in every format that has them."""

import json

import pytest

import unspool
from support import tool
from support.own_formats import SYNTAXES
from support.streams import calls_of, codes_of, frames_of
from unspool import ArgumentsDelta, CallEnd, Message, ToolCall
from unspool.formats import Tagged, format_for
from unspool.formats.parts.markers import text_of
from unspool.testing import check_chunkings

pytestmark = pytest.mark.usefixtures("unlogged")
TAGGED = [format.in_dialect("") for format in SYNTAXES if isinstance(format.calls, Tagged)]
every_tagged = pytest.mark.parametrize("format", TAGGED, ids=lambda format: format.name)
untyped_tags = pytest.mark.parametrize(
    "format", ["qwen3_coder", "glm", "seed_oss", "hy_v3", "minimax_m2", "muse"]
)
TOOLS = [tool("write", path="string", text="string", mode="string", tags="array"), tool("stay")]


def written(format, name="write", /, **arguments):
    message = Message(tool_calls=[ToolCall("", name, json.dumps(arguments))])
    return format_for(format).write(message, thinking=False)


def read(format, text, tools=TOOLS):
    pipeline = unspool.pipeline_for(format, tools=tools, thinking=False)
    return check_chunkings(pipeline, text, "stop", cuts=4)


def argument(format, key, value):
    """One argument as the format writes it, with the spacing after it."""
    empty, full = (
        format.calls.write_body(ToolCall("", "f", a), 0) for a in ("{}", json.dumps({key: value}))
    )
    return full.removeprefix(empty)


def head(format, key):
    return argument(format, key, "@").partition("@")[0]


def closers(format):
    """All that follows the last value of a call, up to the end of its section."""
    calls = format.calls.write([ToolCall("", "f", '{"k": "@"}')])
    return calls.partition("@")[2]


def assert_aborted(message):
    assert (message.tool_calls, bool(message.aborted_calls)) == ([], True)


@untyped_tags
@pytest.mark.parametrize("tools", [None, [tool("write", x={})]], ids=["no tools", "no type"])
def test_a_value_with_no_schema_is_json_if_that_prints_back(format, tools):
    values = ["false", "null", "-3", "3.1", '{"depth": 2}', '["é",1]']
    strings = ["if needed", "007", "3.10", "1e3", "-0", "", " 1", "NaN", "falsehood", '"a"']
    strings += ["[3.10]", '{"a": 1, "a": 2}', '{\n  "a": 1\n}', "[x]", "1" * 40 + "x"]
    for text in values + strings:
        [(_, arguments)] = calls_of(read(format, written(format, x=text), tools))
        assert json.dumps(arguments["x"]) == json.dumps(
            json.loads(text) if text in values else text
        )


@untyped_tags
def test_a_value_with_no_schema_streams_once_it_is_plainly_a_string(format):
    before, after = written(format, x="@").split("@")
    frames = frames_of(format, [before, "fa", "r", "m", after], thinking=False)
    sent = [[e.text for e in frame if isinstance(e, ArgumentsDelta)] for frame in frames[1:4]]
    assert sent == [[], ['"far'], ["m"]]


@untyped_tags
@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (["string", "number"], "3.10", "3.10"),
        (["string", "number"], "3.1", 3.1),
        (["string", "integer"], "-0", "-0"),
        ({"anyOf": [{"type": "number"}, {}]}, "1e3", "1e3"),
        (["number", "null"], "3.10", 3.1),
        ({"anyOf": [{"type": "number"}, {"const": "auto"}]}, "0.50", 0.5),
    ],
)
def test_a_number_that_would_change_stays_a_string_if_it_may(format, schema, text, value):
    message = read(format, written(format, x=text), [tool("write", x=schema)])
    assert calls_of(message) == [("write", {"x": value})]


@every_tagged
@pytest.mark.parametrize("tools", [TOOLS, None], ids=["tools", "no tools"])
@pytest.mark.parametrize("ending", ["That is all.", ""])
@pytest.mark.parametrize("keys", ["city", "city days", "city mode", "city days year"])
def test_a_file_is_never_cut_at_the_arguments_that_it_quotes(format, tools, keys, ending):
    text = "Like this:\n" + "".join(argument(format, key, "v") for key in keys.split()) + ending
    message = read(format, written(format, path="a.md", text=text), tools)
    if message.tool_calls or (keys == "city" and ending and tools):
        assert calls_of(message) == [("write", {"path": "a.md", "text": text})]
    else:
        assert_aborted(message)


@every_tagged
def test_an_undeclared_key_stands_only_away_from_quoted_tags(format):
    plain = {"text": "a b", "extra": "c"}
    assert calls_of(read(format, written(format, **plain))) == [("write", plain)]
    closer = text_of(format.calls.value[1])
    assert_aborted(read(format, written(format, text=f"a\n{head(format, 'k')}b", extra="c")))
    assert_aborted(read(format, written(format, text="a", extra=f"b{closer} c")))


@every_tagged
@pytest.mark.parametrize("rest", ["\nand no more.", "` and so on", "\nlong line" * 500])
@pytest.mark.parametrize("more", [{}, {"mode": "w"}], ids=["last", "first"])
def test_a_file_may_quote_the_end_of_its_own_call(format, rest, more):
    end, closer = closers(format), text_of(format.calls.value[1])
    call_end = closer + format.calls.spacing + text_of(format.calls.call[1])
    for quoted in (end, call_end, end.removeprefix(closer), f"{end} or {end}"):
        arguments = {"text": f"End with:{quoted}{rest}", **more}
        pipeline = unspool.pipeline_for(format, tools=TOOLS, thinking=False)
        text = written(format, **arguments)
        message = pipeline.parse(text) if len(rest) > 99 else read(format, text)
        assert (calls_of(message), message.content) == ([("write", arguments)], "")


@every_tagged
def test_a_file_that_is_cut_after_quoting_its_end_is_not_delivered(format):
    text = written(format, text=f"End with:{closers(format)}\nand no more.")
    pipeline = unspool.pipeline_for(format, tools=TOOLS, thinking=False)
    assert_aborted(pipeline.parse(text[: text.index("more")], "length"))


@every_tagged
def test_a_long_answer_may_follow_a_call_that_writes_a_file(format):
    pipeline = unspool.pipeline_for(format, tools=TOOLS, thinking=False)
    message = pipeline.parse(written(format, text="a b\nc") + "Done. " * 2000)
    assert calls_of(message) == [("write", {"text": "a b\nc"})]


@every_tagged
def test_closers_at_the_end_of_a_value_may_be_doubled_or_quoted(format):
    for quoted in (closers(format), text_of(format.calls.value[1])):
        assert_aborted(read(format, written(format, text=f"End with {quoted}")))


@pytest.mark.parametrize("format", ["qwen3_coder", "glm", "deepseek", "minimax_m2"])
def test_an_answer_may_follow_a_call_that_writes_a_file(format):
    answer = f"I ended it with `{closers(format_for(format))}`."
    message = read(format, written(format, text="a b\nc") + "Done.")
    assert (calls_of(message), message.content) == ([("write", {"text": "a b\nc"})], "Done.")
    message = read(format, written(format, text="a b\nc") + answer)
    assert calls_of(message) == [("write", {"text": "a b\nc"})]


@every_tagged
def test_a_call_that_lacks_its_opener_is_not_taken_into_the_value_before_it(format):
    calls = [ToolCall("", "write", json.dumps({"text": text})) for text in ("a b", "c d")]
    text = format.write(Message(tool_calls=calls), thinking=False)
    before, _, after = text.rpartition(text_of(format.calls.call[0]))
    assert {a["text"] for _, a in calls_of(read(format, before + after))} <= {"a b", "c d"}


@every_tagged
def test_a_call_that_writes_a_file_ends_when_the_next_begins(format):
    calls = [ToolCall("", "write", '{"text": "a b"}'), ToolCall("", "stay", "{}")]
    before, name, after = format.write(Message(tool_calls=calls), thinking=False).rpartition("stay")
    first, *_ = frames_of(format, [before + name, after], tools=TOOLS, thinking=False)
    assert [event.name for event in first if isinstance(event, CallEnd)] == ["write"]


@every_tagged
def test_a_value_that_is_begun_again_is_aborted(format):
    for key, whole, start in (("tags", ["red", "teal"], '["red", '), ("text", "red teal", "red ")):
        text = written(format, **{key: whole})
        assert_aborted(read(format, text.replace(start, f"{start}\n{head(format, key)}")))


@every_tagged
@pytest.mark.parametrize("key", ["text: mkdir -p out", "text=ls", "text ls"])
def test_a_value_in_a_keys_tag_is_no_key(format, key):
    assert_aborted(read(format, written(format, **{key: ""})))
    assert_aborted(read(format, written(format, **{key: ""}), tools=None))
    assert_aborted(read(format, written(format, **{key: "out.txt"})))
    declared = [tool("write", **{key: "string"})]
    assert calls_of(read(format, written(format, **{key: ""}), declared)) == [("write", {key: ""})]


@every_tagged
def test_a_line_break_in_a_json_value_is_escaped(format):
    tags = [{"find": "a = 1\nb = 2", "put": "a/b"}]
    text = written(format, tags=tags).replace("\\n", "\n").replace("a/b", "a\\/b")
    message = read(format, text)
    assert (calls_of(message), codes_of(message)) == (
        [("write", {"tags": tags})],
        ["control_character"],
    )


@pytest.mark.parametrize("format", ["muse", "minimax_m2", "deepseek", "qwen3_coder", "seed_oss"])
def test_a_key_may_be_joined_to_the_tools_name(format):
    format = format_for(format)
    tag, padding = (
        format.calls.spacing + head(format, "path"),
        "\n" * (format.name == "qwen3_coder"),
    )
    before, _, after = (
        written(format, path="logs/a.txt", mode="r").replace(tag, padding).rpartition("write")
    )
    message = read(format, f"{before}write.path{after}")
    assert calls_of(message) == [("write", {"path": "logs/a.txt", "mode": "r"})]
    assert "recovered_name" in codes_of(message)
    assert_aborted(read(format, f"{before}write.size{after}"))
    assert_aborted(read(format, f"{before}write.path{after}", [*TOOLS, tool("write.path")]))


@pytest.mark.parametrize("tools", [None, [tool("write", x=["string", "number", "boolean"])]])
def test_nested_elements_keep_their_values_too(tools):
    for value in (False, 3.1, "3.10", "falsehood", "[1]", "1 2", " 1"):
        for x in (value, *([[value]] if tools is None else [])):
            message = read("minimax_m3", written("minimax_m3", x=x), tools)
            assert json.dumps(calls_of(message)) == json.dumps([("write", {"x": x})])


@every_tagged
def test_a_call_that_a_file_quotes_after_its_own_end_is_not_run(format):
    call = format.calls.write([ToolCall("", "write", '{"path": "x"}')])
    arguments = {"text": f"End:{closers(format)}\nAs in:\n{call}\nThat is all."}
    assert calls_of(read(format, written(format, **arguments))) == [("write", arguments)]


@pytest.mark.parametrize("format", ["qwen3_coder", "glm", "deepseek", "minimax_m2"])
def test_a_sentence_may_stand_between_calls_that_write_files(format):
    calls = [
        format_for(format).calls.write([ToolCall("", "write", f'{{"text": "{text}"}}')])
        for text in ("a b", "c d")
    ]
    message = read(format, written(format, "stay") + "Next:\n".join(calls))
    assert calls_of(message)[1:] == [("write", {"text": "a b"}), ("write", {"text": "c d"})]


@every_tagged
def test_a_backslash_in_a_json_value_is_literal_unless_an_escape_stands_beside_it(format):
    text = written(format, tags=["@", "a\nb"])
    message = read(format, text.replace("@", r"\d+\.x"))
    assert calls_of(message) == [("write", {"tags": [r"\d+\.x", "a\nb"]})]
    assert_aborted(read(format, text.replace("@", r"\b\d+")))
