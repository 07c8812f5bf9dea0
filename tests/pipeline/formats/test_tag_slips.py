"""Slips in the tags of tagged calls and in headings, in every family that has them."""

import json
import re

import pytest

import unspool
from support import tool
from support.own_formats import SYNTAXES
from support.streams import calls_of, codes_of
from unspool import Message, ToolCall
from unspool.formats import Tagged, all_formats, format_for
from unspool.formats.parts.markers import text_of
from unspool.testing import check_chunkings

TOOLS = [tool("go", origin="string", dest="string"), tool("stay")]
TRIP = {"origin": "Ulm", "dest": "Ems"}


def tagged(formats):
    formats = [f.in_dialect("") for f in formats if isinstance(f.calls, Tagged)]
    return pytest.mark.parametrize("format", formats, ids=lambda format: format.name)


def written(format, name="go", arguments=TRIP):
    message = Message(tool_calls=[ToolCall("", name, json.dumps(arguments))])
    return format_for(format).write(message, thinking=False)


def read(format, text, **options):
    pipeline = unspool.pipeline_for(format, **{"tools": TOOLS, "thinking": False} | options)
    return check_chunkings(pipeline, text, "stop", cuts=6)


def assert_mended(format, text, name="go", arguments=TRIP):
    message = read(format, text)
    assert (calls_of(message), message.aborted_calls) == ([(name, arguments)], []), text
    assert message.diagnostics


@tagged(SYNTAXES)
@pytest.mark.parametrize("stray", ["\nand also\n", " and then ", ","])
def test_text_after_a_value_is_never_delivered_in_it(format, stray):
    text = written(format)
    for closer in re.finditer(re.escape(text_of(format.calls.value[1])), text):
        message = read(format, text[: closer.end()] + stray + text[closer.end() :])
        assert (message.tool_calls, len(message.aborted_calls)) == ([], 1)


@tagged(SYNTAXES)
def test_a_calls_opener_may_stand_for_a_keys(format):
    key, call = (text_of(pair[0]).strip() for pair in (format.calls.key, format.calls.call))
    assert_mended(format, written(format).replace(key, call, 1))


@tagged(all_formats())
def test_json_may_stand_for_keys_and_values(format):
    closer = text_of(format.calls.call[1])
    assert_mended(format, written(format, "go", {}).replace(closer, json.dumps(TRIP) + closer))


@pytest.mark.parametrize("format", ["minimax_m2", "deepseek", "muse", "kimi_k3"])
@pytest.mark.parametrize("spelling", [r"=\1", r"='\1'", r'=\1"'])
def test_an_attribute_may_have_other_quotes(format, spelling):
    assert_mended(format, re.sub(r'="(\w+)"', spelling, written(format)))
    closer = text_of(format_for(format).calls.value[1])
    unclosed = written(format).replace(closer, "", 1)
    assert_mended(format, re.sub(r'="(dest)"', spelling, unclosed))


@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize("key", ["a=b", "a>b", "a=b>c"])
def test_a_quoted_key_may_hold_signs(key, constrained):
    message = read("minimax_m2", written("minimax_m2", "go", {key: "x"}), constrained=constrained)
    assert (calls_of(message), message.diagnostics) == ([("go", {key: "x"})], [])


@pytest.mark.parametrize("format", ["qwen3_coder", "seed_oss"])
@pytest.mark.parametrize("names", ["origin", "dest", "go|origin|dest"])
def test_a_name_may_be_given_as_an_attribute(format, names):
    assert_mended(format, re.sub(f"=({names})>", r' name="\1">', written(format)))


def test_markup_in_a_value_is_no_argument():
    markup = '<parameter name="x">1</parameter>\n<parameter name="dest">2</parameter>\n<end/>'
    message = read("qwen3_coder", written("qwen3_coder", "go", {"origin": markup}))
    assert calls_of(message) == [("go", {"origin": markup})]


def test_a_doubled_closer_shows_that_a_value_was_ended_too_soon():
    text = written("minimax_m2", "go", {"origin": 'a\n<parameter name="dest">b</parameter>'})
    assert not read("minimax_m2", text).tool_calls


@pytest.mark.parametrize("format", ["glm", "glm_4_5", "laguna"])
def test_a_keys_closer_may_follow_the_name(format):
    assert_mended(format, written(format, "stay", {}).replace("stay", "stay</arg_key>"), "stay", {})
    assert_mended(format, written(format).replace("go", "go</arg_key>"))
    assert_mended(format, written(format).replace("<arg_key>", "\n", 1))


@pytest.mark.parametrize(
    "header",
    [
        "<|channel|>commentary to=functions.stay<|channel|>commentary",
        "<|channel|>commentary to=functions.stay to=functions.stay",
        " to=functions.stay<|channel|>commentary<|channel|>commentary json",
        "<|channel|>commentary json<|channel|>commentary to=functions.stay",
    ],
)
def test_a_repeated_header_leaves_a_diagnostic(header):
    assert_mended("harmony", header + "<|message|>{}<|call|>", "stay", {})


@pytest.mark.parametrize(
    ("format", "doubled"),
    [
        ("harmony", "<|channel|>analysis<|message|>"),
        ("harmony", "<|channel|>final<|message|>"),
        ("mistral", "[THINK]"),
        ("qwen4", "<think>\n"),
        ("granite3", "</think>"),
        ("hunyuan_a13b", "</think>"),
    ],
)
def test_a_doubled_marker_does_not_leak(format, doubled):
    text = format_for(format).write(Message("Hm", "So"), thinking=False)
    message = read(format, text.replace(doubled, doubled * 2))
    assert (message.reasoning, message.content, len(codes_of(message))) == ("Hm", "So", 1)
