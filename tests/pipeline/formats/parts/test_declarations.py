"""A format is data: it is checked when it is made, and survives JSON."""

import ast
import json
import pickle

import pytest

import unspool
from support import ROOT
from support.own_formats import OWN
from support.strategies import SAMPLE, SAMPLE_TOOLS
from support.streams import codes_of
from unspool import Message, ToolCall, UsageError, formats
from unspool.formats import (
    Dialects,
    Envelope,
    Format,
    HeaderJson,
    Pattern,
    Tagged,
    all_formats,
    format_for,
    marker,
    think_tags,
)
from unspool.testing import check_chunkings, check_round_trip

EVERY = pytest.mark.parametrize("format", [*all_formats(), *OWN], ids=lambda format: format.name)
USER = [{"role": "user", "content": "?"}]
REQUIRED = {"messages": USER, "tools": SAMPLE_TOOLS, "tool_choice": "required"}


@EVERY
def test_a_declaration_survives_json_and_pickling(format):
    copy = Format.from_json(format.to_json())
    assert copy == format == pickle.loads(pickle.dumps(format))
    assert copy.table.marks == format.table.marks
    assert unspool.structural_tag(REQUIRED, copy) == unspool.structural_tag(REQUIRED, format)


@pytest.mark.parametrize("format", OWN, ids=lambda format: format.name)
def test_each_shape_reads_what_it_writes(format):
    check_round_trip(format, SAMPLE, tools=SAMPLE_TOOLS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_model_may_be_the_path_of_a_declaration(tmp_path, encoding):
    path = tmp_path / "qwen3.json"
    path.write_text(OWN[0].to_json(), encoding)
    assert format_for(path) == OWN[0]
    assert unspool.pipeline_for(str(path)).parse("a[/plan]b").content == "b"


def test_an_edit_to_a_declaration_is_all_that_it_takes():
    edited = Format.from_json(format_for("hermes").to_json().replace("tool_call>", "act>"))
    assert "<act>" in edited.write(SAMPLE)
    assert "tool_call" not in json.dumps(unspool.structural_tag(REQUIRED, edited))
    check_round_trip(edited, SAMPLE)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("{", "must be JSON"),
        ("[]", '"part": "Format"'),
        ('{"part": "Format"}', "name"),
        ('{"part": "Format", "name": "a", "stops": []}', "stops"),
        ('{"part": "Format", "name": "a", "start": "late"}', "start must be one of content"),
        ('{"part": "Format", "name": "a", "calls": {"part": "Magic"}}', "no part 'Magic'"),
        ('{"part": "Format", "name": "a", "calls": {"part": "Pattern"}}', "calls must be"),
        ('{"part": "Format", "name": "a", "grammar": "print"}', "argument 'grammar'"),
        ("[" * 5000, "must be JSON"),
    ],
    ids=lambda value: value[:60],
)
def test_a_bad_file_is_named(tmp_path, text, named):
    (tmp_path / "kimi_k2.json").write_text(text)
    with pytest.raises(UsageError, match=f"kimi_k2.json cannot be read: .*{named}"):
        format_for(tmp_path / "kimi_k2.json")


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Format(""), "name"),
        (lambda: Format("a", models=["("]), "no regular expression"),
        (lambda: Format("a", models=".*"), "every id"),
        (lambda: Format("a", stop=[""]), "empty"),
        (lambda: Format("a", stop=3), "stop must be a list"),
        (lambda: Format("a", channels="<think>"), "channels must be"),
        (lambda: Format("a").replace(stops=[]), "no field stops"),
        (lambda: HeaderJson(call="<>", arguments="|"), "call must be a pair"),
        (lambda: Tagged(call=("<", ">"), key=("", "="), value=(None, ";")), "empty"),
        (lambda: Envelope(call=("<", ">"), spacing=","), "whitespace"),
        (lambda: think_tags(extra={"content": ("<", ">")}), "cannot be named"),
        (lambda: think_tags(marker("a", pattern="a?")), "empty"),
        (lambda: marker("a", pattern="a?", followed_by="b"), "empty"),
        (lambda: marker("a", pattern="(?=a)"), "empty"),
        (lambda: marker("a", damaged="(?=b)"), "empty"),
        (lambda: marker("a", tolerated=[marker("", followed_by="b")]), "empty"),
        (lambda: marker("a", pattern=r"a\s*"), "bounded"),
        (lambda: marker("a", followed_by="("), "no regular expression"),
        (lambda: Pattern("{index}"), "must have {name}"),
        (lambda: Dialects("[a-z]{1,4}", "1"), "match the pattern"),
    ],
)
def test_a_bad_declaration_is_refused_when_it_is_made(make, named):
    with pytest.raises(UsageError, match=named):
        make()


def test_a_chat_template_can_be_subclassed():
    class Shouting(formats.ChatTemplate):
        def history(self, messages):
            return [m | {"content": m["content"].upper()} for m in super().history(messages)]

        def variables(self, request, tools):
            return super().variables(request, tools) | {"ending": "!"}

    body = {"messages": [{"role": "user", "content": "hi"}]}
    template = "{{ messages[0].content }}{{ ending }}"
    assert unspool.render(body, Format("a", prompt=Shouting()), template=template).text == "HI!"


def test_a_lone_string_is_a_list_of_one():
    format = Format("acme", models="acme", stop="<done>")
    assert (format.models, format.stop) == (("acme",), ("<done>",))
    assert unspool.pipeline_for(format).parse("no d<done>").content == "no d"


def test_code_has_no_json():
    class Own(Pattern):
        pass

    calls = HeaderJson(call=("<", ">"), arguments="|", header=Own())
    with pytest.raises(UsageError, match=r"a.calls.header is code"):
        Format("a", calls=calls).to_json()


@pytest.mark.parametrize("suffix", ["", ":opensource", ":x"])
def test_a_variant_keeps_its_changes_in_every_dialect(suffix):
    pipeline = unspool.pipeline_for(format_for("hy_v3").replace(stop=["<END>"]), thinking=True)
    message = check_chunkings(pipeline, f"a</think{suffix}>b<END>")
    assert (message.reasoning, message.content, message.diagnostics) == ("a", "b", [])


def test_a_variant_is_forced_to_write_its_own_calls():
    variant = format_for("kimi_k2").replace(calls=OWN[0].calls)
    tag = json.dumps(unspool.structural_tag(REQUIRED, variant))
    assert "[run]" in tag
    assert "tool_call" not in tag


def test_a_format_may_have_no_calls_and_no_reasoning():
    plain = Format("plain", stop="<end>")
    assert check_round_trip(plain, Message(content="<think>a")).reasoning == ""
    assert unspool.structural_tag(REQUIRED | {"tool_choice": "none"}, plain)
    with pytest.raises(unspool.RequestError, match="plain has no calls"):
        unspool.structural_tag(REQUIRED, plain)
    with pytest.raises(UsageError, match="no calls"):
        plain.write(SAMPLE)


def test_a_name_that_a_format_cannot_write_is_refused():
    body = REQUIRED | {"tools": [{"type": "function", "function": {"name": "a{b"}}]}
    for model in ("gemma4", "llama4", "kimi_k2"):
        with pytest.raises(unspool.RequestError, match="names that this model can write"):
            unspool.structural_tag(body, model)


@pytest.mark.parametrize("attribute", ['index="x"', 'index="1" why="x"'])
def test_an_attribute_with_no_meaning_is_reported(attribute):
    text = format_for("kimi_k3").write(Message(tool_calls=[ToolCall("", "f", "{}")]))
    message = unspool.pipeline_for("kimi_k3").parse(text.replace('index="1"', attribute))
    assert (len(message.tool_calls), codes_of(message)) == (1, ["stray_text"])
    assert attribute in message.diagnostics[0].raw


def test_the_families_are_written_with_public_names_alone():
    paths = set((ROOT / "pipeline" / "formats" / "families").glob("*.py"))
    families = [path for path in paths if "\nFORMATS" in path.read_text("utf-8")]
    assert len(families) >= 10
    for path in families:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("unspool"):
                assert node.module == "unspool.formats.parts"
                assert {alias.name for alias in node.names} <= set(formats.__all__)
