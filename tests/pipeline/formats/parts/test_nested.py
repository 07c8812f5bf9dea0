"""Nested elements, as MiniMax M3 writes them. § stands for its control token."""

import json

import pytest

import unspool
from support import ROOT, tool
from support.streams import calls_of, codes_of
from unspool import ArgumentsDelta, Limits, Message, ToolCall, UsageError
from unspool.formats import format_for
from unspool.testing import check_chunkings

M3, PREFIX = format_for("MiniMaxAI/MiniMax-M3"), "]<]minimax[>["
TEMPLATES = ROOT.parent / "shared" / "templates"
STOP = {"type": "object", "properties": {"at": {"type": "string"}, "n": {"type": "integer"}}}
TRIP = tool(
    "trip",
    city="string",
    days="integer",
    note=["string", "null"],
    tags={"type": "array", "items": {"type": "string"}},
    grid={"type": "array", "items": {"type": "array", "items": {"type": "number"}}},
    stop=STOP,
    stops={"type": ["array", "null"], "items": STOP},
    order={"type": "object", "properties": {"item": {"type": "string"}}},
    free="object",
)
CITY, DAYS = "§<city>Oslo§</city>", "§<days>3§</days>"


def opened(body):
    return f'§<tool_call>\n§<invoke name="trip">{body}'.replace("§", PREFIX)


def read(body, end="§</invoke>\n§</tool_call>", **options):
    pipeline = unspool.pipeline_for(M3, **{"tools": [TRIP]} | options)
    return check_chunkings(pipeline, opened(body + end), cuts=4)


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ("§<city> 3 <b>\n</city>§</city>", {"city": " 3 <b>\n</city>"}),
        ("§<city> §</city>§<note>null§</note>", {"city": " ", "note": None}),
        ("§<tags>§</tags>§<stop>§</stop>§<note>§</note>", {"tags": [], "stop": {}, "note": ""}),
        ("§<tags>§<item>1§</item>§<item>§</item>§</tags>", {"tags": ["1", ""]}),
        ("§<grid>§<item>§<item>1.5§</item>§</item>§<item>§</item>§</grid>", {"grid": [[1.5], []]}),
        (
            "§<stops>§<item>§<at>7§</at>§<n>7§</n>§</item>§</stops>",
            {"stops": [{"at": "7", "n": 7}]},
        ),
        ("\n§<stop>\n  §<n>1§</n>\n§</stop>\n", {"stop": {"n": 1}}),
        ("§<order>§<item>tea§</item>§</order>", {"order": {"item": "tea"}}),
        ("§<invoke_id>1§</invoke_id>", {"invoke_id": 1}),
    ],
)
def test_the_schema_types_each_depth(body, arguments):
    message = read(body)
    assert (calls_of(message), message.diagnostics) == ([("trip", arguments)], [])


@pytest.mark.parametrize(
    ("body", "value"),
    [
        (
            "§<a>1§</a>§<b>007§</b>§<c>true§</c>§<d>True§</d>",
            {"a": 1, "b": "007", "c": True, "d": "True"},
        ),
        ("§<a>§</a>", {"a": ""}),
        ("§<a>§<item>x§</item>§</a>", {"a": ["x"]}),
        ("§<a>§<item>x§</item>§<item>2§</item>§</a>", {"a": ["x", 2]}),
        ("§<a>§<item>x§</item>§<n>2§</n>§</a>", {"a": {"item": "x", "n": 2}}),
    ],
)
def test_where_the_schema_is_silent_the_elements_decide(body, value):
    message = read(f"§<free>{body}§</free>")
    assert (calls_of(message), message.diagnostics) == ([("trip", {"free": value})], [])


@pytest.mark.parametrize(
    ("body", "arguments", "code"),
    [
        (f"§<city>Oslo{DAYS}", {"city": "Oslo", "days": 3}, "missing_marker"),
        (f"Oslo§</city>{DAYS}", {"city": "Oslo", "days": 3}, "missing_marker"),
        (f"§<city>Oslo§</city{DAYS}", {"city": "Oslo", "days": 3}, "missing_marker"),
        ("§<days>3", {"days": 3}, "missing_marker"),
        ("§<tags>§<item>a§<item>b§</item>§</tags>", {"tags": ["a", "b"]}, "missing_marker"),
        (f"§<tags>§<item>a§</item>{DAYS}", {"tags": ["a"], "days": 3}, "missing_marker"),
        (f"§<stop>§<n>1§</n>{DAYS}", {"stop": {"n": 1}, "days": 3}, "missing_marker"),
        ("§<stop>§<n>1§</stop>", {"stop": {"n": 1}}, "missing_marker"),
        (f"§<tags>{DAYS}", {"tags": [], "days": 3}, "missing_marker"),
        ("§<stop>", {"stop": {}}, "missing_marker"),
        ("§<stops>§<item>\n§</stops>", {"stops": [{}]}, "missing_marker"),
        (f"{CITY}§{DAYS}", {"city": "Oslo", "days": 3}, "misplaced_marker"),
        (f"§<city>{CITY}", {"city": "Oslo"}, "misplaced_marker"),
        (f"{CITY}§</city>", {"city": "Oslo"}, "misplaced_marker"),
        (CITY + CITY + DAYS, {"city": "Oslo", "days": 3}, "repeated_argument"),
        ('§<tags>["a"]§</tags>', {"tags": ["a"]}, "irregular_syntax"),
        ("§<days>many§</days>", {"days": "many"}, "mistyped_value"),
        ("§<city>§<item>a§</item>§</city>", {"city": ["a"]}, "mistyped_value"),
    ],
)
def test_a_slip_with_one_reading_is_delivered(body, arguments, code):
    message = read(body)
    assert (calls_of(message), codes_of(message)) == ([("trip", arguments)], [code])


@pytest.mark.parametrize(
    "body",
    [
        "§<city>Oslo§</days>",
        f"§<city>Use {DAYS} here§</city>",
        f"§<city>Use {DAYS}§</city>",
        f"§<free>§<a>1§</a>{DAYS}",
        "§<grid>§<item>§<item>1§</item>§</grid>",
        "§<tags>§<item>§<item>a§</item>§</item>§</tags>",
        "§<tags>§<item>a§</item>§<other>b§</other>§</tags>",
        "§<item>a§</item>§</tags>",
        f"§<city>Oslo</city>{DAYS}",
        "<city>Oslo§</city>",
        f"§<city>Os§lo§</city>{DAYS}",
        f"{CITY}and{DAYS}",
        f"{CITY}§<city>Rome§</city>",
        f"§<invoke>1§</invoke>{DAYS}",
        "Os§lo§</city>",
        "§city>Oslo§</city>",
        "§Oslo§</town>",
        f"§Oslo{DAYS}",
        "§<stops>§<item>§<n>1§</n>§<item>§</stops>",
        "§<note>",
        "§<city>",
        "§<city",
    ],
)
def test_any_other_slip_aborts_the_call(body):
    message = read(body)
    assert (message.tool_calls, len(message.aborted_calls)) == ([], 1)


def test_only_the_control_token_may_be_left_of_an_opening_tag():
    assert calls_of(read(f"§Oslo§</city>{DAYS}")) == [("trip", {"city": "Oslo", "days": 3})]
    assert calls_of(read(f"{CITY}§3§</days>")) == [("trip", {"city": "Oslo", "days": 3})]


def test_a_call_with_no_closing_marker_stands_only_if_it_is_whole():
    assert calls_of(read(CITY, end="")) == [("trip", {"city": "Oslo"})]
    assert not read("§<stop>§<n>1§</n>", end="").tool_calls


@pytest.mark.parametrize(
    ("limits", "fits", "exceeds"),
    [
        (Limits(nesting=2), "§<tags>§<item>a§</item>§</tags>", "§<grid>§<item>§</item>§</grid>"),
        (Limits(nesting=2), "§<grid>[]§</grid>", "§<grid>[[1]]§</grid>"),
        (Limits(), "§<a>" * 128 + "§</a>" * 128, "§<a>" * 129 + "§</a>" * 129),
        (Limits(header_chars=20), CITY, f"§<{'k' * 21}>1§</{'k' * 21}>"),
        (Limits(call_chars=120), CITY, CITY.replace("Oslo", "o" * 120)),
    ],
    ids=["empty", "json", "deep", "key", "call"],
)
def test_limits(limits, fits, exceeds):
    assert read(fits, limits=limits).tool_calls
    assert codes_of(read(exceeds, limits=limits)) == ["limit_exceeded"]


def test_a_string_streams_at_any_depth():
    with unspool.pipeline_for(M3, tools=[TRIP]).parser() as parser:
        events = parser.feed(opened("§<stops>§<item>§<at>Os"))
        sent = "".join(event.text for event in events if isinstance(event, ArgumentsDelta))
        assert sent == '{"stops": [{"at": "Os'
        assert parser.feed("lo") == [ArgumentsDelta(0, "lo")]


@pytest.mark.parametrize("key", ["a>b", "/a", "invoke", "invoke a", "tool_call", "a\nb"])
def test_a_key_that_no_tag_can_hold_is_refused(key):
    with pytest.raises(UsageError, match="cannot be written as a tag"):
        M3.write(Message(tool_calls=[ToolCall("", "f", json.dumps({key: 1}))]))
    body = {"messages": [{"role": "user", "content": "?"}], "tool_choice": "required"}
    with pytest.raises(unspool.RequestError, match="names that this model can write"):
        unspool.structural_tag(body | {"tools": [tool("f", **{key: "string"})]}, M3)


@pytest.mark.skipif(not TEMPLATES.is_dir(), reason="the samples of real templates are not at hand")
def test_the_samples_of_the_real_template():
    tools = json.loads((TEMPLATES / "tools.json").read_text("utf-8"))
    lines = (TEMPLATES / "samples.jsonl").read_text("utf-8").splitlines()
    samples = [s for s in map(json.loads, lines) if s["file"] == "MiniMaxAI-MiniMax-M3.jinja"]
    assert samples
    for sample in samples:
        pipeline = unspool.pipeline_for(M3, tools=tools, prompt=sample["prompt"])
        for stop in ("", sample["stop"]):
            found = check_chunkings(pipeline, sample["raw"] + stop, cuts=2)
            calls = [{"name": name, "arguments": given} for name, given in calls_of(found)]
            said = {"reasoning": found.reasoning, "content": found.content, "tool_calls": calls}
            assert (said, found.diagnostics) == (sample["expected"], [])
