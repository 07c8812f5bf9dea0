"""Learning, on templates of our own."""

import json
import logging

import pytest

from support import tool
from support.own_templates import (
    JSON,
    NAME,
    RAW,
    TEMPLATES,
    arguments,
    calls,
    template,
    text,
    with_calls,
)
from unspool import Message, ToolCall, UsageError, pipeline_for
from unspool.formats import ChatTemplate, Format, Start, format_for
from unspool.formats.learning.learner import learn
from unspool.prompts.prompt import Template
from unspool.requests.chat_body import read_request
from unspool.testing import check_chunkings

TOOLS = [tool("save", path="string", size="integer", tags="array"), tool("ping")]
ARGUMENTS = {"path": 'a <b> & "c"\n  d', "size": 12, "tags": ["x", "y z"]}
CALLS = [ToolCall("idididid0", "save", json.dumps(ARGUMENTS)), ToolCall("idididid1", "ping", "{}")]
HERMES_CALL = (
    text('\n<tool_call>\n{"name": "') + NAME + '", "arguments": ' + JSON + text("}\n</tool_call>")
)


def render(template, *messages):
    request = {"messages": [{"role": "user", "content": "Hi."}, *messages], "tools": TOOLS}
    return ChatTemplate().render(read_request(request), template, not messages, None).text


def read_back(template, format, message):
    prompt = render(template)
    output = render(template, message.to_openai()).removeprefix(prompt)
    found = check_chunkings(pipeline_for(format, tools=TOOLS, prompt=prompt), output, cuts=3)
    assert found.diagnostics == []
    assert (found.reasoning, found.content) == (message.reasoning, message.content)
    assert [(c.name, json.loads(c.arguments)) for c in found.tool_calls] == [
        (c.name, json.loads(c.arguments)) for c in message.tool_calls
    ]


def respell(template, changes):
    source, eos = template.source, template.config["eos_token"]
    for old, new in changes.items():
        source, eos = source.replace(old, new), eos.replace(old, new)
    return Template(source, {"eos_token": eos})


def hermes():
    source = template("{{ m.content }}" + calls(HERMES_CALL))
    return respell(source, {"<|over|>": "<|im_end|>", "<|from|>": "<|im_start|>"})


@pytest.mark.parametrize("shape", TEMPLATES)
def test_a_learned_format_reads_other_turns(shape):
    format = learn(TEMPLATES[shape]).format
    read_back(TEMPLATES[shape], format, Message("Hm, 1 < 2.", "Action: done, [a] {b}."))
    read_back(TEMPLATES[shape], format, Message("Hm.", "" if "bare" in shape else "Wait.", CALLS))
    assert Format.from_json(format.to_json()) == format


@pytest.mark.parametrize(
    ("shape", "brackets"),
    [("header", "[]"), ("messages", "«»"), ("wrapped_answer", ("<<", ">>")), ("name_as_key", "⟦⟧")],
)
def test_markers_may_be_spelled_in_any_way(shape, brackets):
    changed = respell(TEMPLATES[shape], dict(zip(("<|", "|>"), brackets, strict=True)))
    read_back(changed, learn(changed).format, Message("Hm.", "", CALLS))


def test_control_tokens_of_no_usual_shape_come_from_the_tokenizer():
    changes = {"<|go|>": "~a~", "<|act|>": "~b~", "<|cut|>": "~c~", "<|og|>": "~d~"}
    changed = respell(TEMPLATES["header"], changes)
    format = learn(changed, frozenset(changes.values())).format
    read_back(changed, format, Message("Hm.", "Wait.", CALLS))
    assert format.table.tokens >= set(changes.values())


def test_the_start_and_the_stops_are_learned():
    source = TEMPLATES["opened_reasoning"].source
    format = learn(Template(source, {"eos_token": "<|over|>", "end_tokens": ["<|halt|>"]})).format
    assert format.start is Start.REASONING_UNLESS_OFF
    assert format.stop == ("<|over|>", "<|halt|>")


def test_a_built_in_format_that_fits_is_returned_itself():
    assert learn(hermes()).format is format_for("hermes")


def test_a_known_syntax_keeps_its_tolerance_with_other_stops():
    format, why = learn(respell(hermes(), {"<|im_end|>": "<|fin|>"}))
    assert format.name.endswith("_learned")
    assert "writes calls as" in why
    found = check_chunkings(pipeline_for(format), "Use <tool_call>, then wait.<|fin|>")
    assert found.content.endswith(", then wait.")
    assert found.aborted_calls == []


def test_a_respelled_harmony_reads_headers_that_its_template_never_shows():
    heading = "<|lane|>{}<|body|>".format
    turn = (
        f"{{% if m.reasoning_content %}}{heading('analysis')}{{{{ m.reasoning_content }}}}"
        "<|fin|><|from|>assistant{% endif %}"
        f"{{% if m.tool_calls %}}{{% set c = m.tool_calls[0] %}} to=functions.{NAME}"
        f"{heading('commentary json')}{JSON}<|do|>"
        f"{{% else %}}{heading('final')}{{{{ m.content }}}}<|over|>{{% endif %}}"
    )
    source = template(turn).source.replace("\\n", "")
    source = source.replace(
        "{{ m.content }}{% endif %}<|over|>", "<|body|>{{ m.content }}<|fin|>{% endif %}"
    )
    format = learn(Template(source, {})).format
    output = '<|lane|>commentary to=functions.save json<|body|>{"size": 1}<|do|>'
    found = check_chunkings(pipeline_for(format), output)
    assert format.name == "harmony_learned"
    assert ([call.name for call in found.tool_calls], found.diagnostics) == (["save"], [])


def test_the_expected_format_stays_unless_the_template_contradicts_it():
    expected = format_for("hermes").replace(name="mine")
    assert learn(hermes(), expected=expected).format is expected
    assert learn(hermes(), expected=format_for("llama3")).format is format_for("hermes")
    assert learn(hermes(), expected=format_for("qwen3_thinking")).format.start is Start.CONTENT


def test_a_template_with_tools_that_shows_no_calls_needs_an_expected_format():
    silent = respell(template("{{ m.content }}"), {"<|over|>": "<|im_end|>"})
    with pytest.raises(UsageError, match=r"does not show how a call is written.*declare"):
        learn(silent)
    assert learn(silent, expected=format_for("hermes")).format is format_for("hermes")


def test_a_template_without_tools_gives_a_format_without_calls():
    plain = respell(template("{{ m.content }}"), {"if tools": "if false"})
    format = learn(plain).format
    assert format.calls is None
    assert check_chunkings(pipeline_for(format), "Hello.<|over|>").content == "Hello."


@pytest.mark.parametrize(
    "call",
    [
        f"<run={NAME}>" + arguments("<set={{ k }}>{{ v | e }}</set>") + "</run>",
        f"<run={NAME}>" + arguments("<set={{ k }}>{{ v | urlencode }}</set>") + "</run>",
        f"<run>{NAME}" + arguments(f" {{{{ k }}}}: {RAW};") + "</run>",
        f"<py>[{NAME}(" + arguments(f"{{{{ k }}}}=<q>{RAW}<q>", ", ") + ")]</py>",
    ],
    ids=["entities", "percent signs", "no markers", "other quotes"],
)
def test_a_template_whose_values_would_be_misread_is_refused(call):
    with pytest.raises(UsageError, match="no format can be learned"):
        learn(with_calls(call))


@pytest.mark.parametrize("source", ["", "{{ raise_exception('no') }}", "{% if %}", "Hello."])
def test_what_is_no_chat_template_is_refused(source):
    with pytest.raises(UsageError, match="no format can be learned"):
        learn(Template(source, {}))


def test_a_template_is_learned_once_and_quietly(caplog):
    changed = respell(hermes(), {"<|im_end|>": "<|once|>", '"arguments"': '"given"'})
    with caplog.at_level(logging.DEBUG):
        assert learn(changed).format is learn(Template(changed.source, dict(changed.config))).format
    assert caplog.records == []
