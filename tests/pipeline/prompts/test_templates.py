"""Prompts from chat templates, beside what transformers renders."""

import json

import pytest

import unspool
from support import reference, tool
from support.vocabularies import byte_level, kimi, stand_in
from unspool import RequestError, UsageError, render
from unspool.prompts.history import sort_keys
from unspool.prompts.kimi.typescript import declare

USER = {"role": "user", "content": "a < b [1] ｜ \ue000 \\ue001"}
TOOLS = [tool("f", z="integer", a={"type": "array", "description": "<é>"})]
HY = unspool.formats.format_for("hy_v3").in_dialect(":opensource")


def template(name):
    return reference(f"templates/{name}.jinja").read_text("utf-8")


def theirs(source, messages, **variables):
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=byte_level(()))
    options = {"chat_template": source, "tokenize": False, "add_generation_prompt": True}
    return tokenizer.apply_chat_template(messages, **options, **variables)


def calling(*calls, **fields):
    made = [
        {"id": id, "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in calls
    ]
    return {"role": "assistant", "content": "", "tool_calls": made, **fields}


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


def test_the_golden_tool_declarations():
    lines = reference("kimi_k2_tool_declarations.jsonl").read_bytes().splitlines()
    assert len(lines) == 9
    for case in map(json.loads, lines):
        assert declare(sort_keys(case["tools"])) == case["tools_ts_str"], case["id"]


@pytest.mark.parametrize(
    "schema",
    [
        {"const": 1},
        {"$ref": "#/definitions/x"},
        {"type": "string", "enum": [1]},
        {"type": ["string", "number"], "enum": []},
    ],
)
def test_what_typescript_cannot_show_falls_back_to_json(schema):
    assert declare([tool("f", x=schema)]) is None


@pytest.mark.parametrize(
    "name", ["Kimi-K2-Instruct-0905", "Kimi-K2-Thinking", "Kimi-K2.5", "Kimi-K2.6"]
)
@pytest.mark.parametrize("thinking", [True, False])
def test_kimi_k2_gets_its_own_ids_and_no_nulls(name, thinking):
    sent = [USER, calling(("x", "f", "{}"), ("y", "g", "[]"), reasoning=None, content=None)]
    sent += [
        result("y", "2"),
        result("x", "1"),
        calling(("x", "f", "{}"), reasoning="hm"),
        result("x", "3"),
    ]
    meant = [USER, calling(("functions.f:0", "f", "{}"), ("functions.g:1", "g", "[]"))]
    meant += [result("functions.g:1", "2"), result("functions.f:0", "1")]
    meant += [
        calling(("functions.f:2", "f", "{}"), reasoning_content="hm"),
        result("functions.f:2", "3"),
    ]
    body = {"messages": sent, "tools": TOOLS, "chat_template_kwargs": {"enable_thinking": thinking}}
    prompt, tools = render(body, name, template=template(name)), sort_keys(TOOLS)
    assert prompt.text == theirs(
        template(name), meant, tools=tools, tools_ts_str=declare(tools), thinking=thinking
    )
    assert prompt.encode(kimi("kimi_k2")) == kimi("kimi_k2").encode(prompt.text)


@pytest.mark.parametrize(
    ("fields", "effort"),
    [
        ({}, "no_think"),
        ({"reasoning_effort": "none"}, "no_think"),
        ({"reasoning_effort": "minimal"}, "low"),
        ({"reasoning_effort": "medium"}, "high"),
        ({"reasoning_effort": "max", "chat_template_kwargs": {"reasoning_effort": "low"}}, "low"),
        ({"enable_thinking": True}, "high"),
    ],
)
def test_hy_gets_parsed_arguments_ordered_results_and_its_own_words(fields, effort):
    sent = [
        {"role": "developer", "content": "S"},
        USER,
        calling(("x", "f", '{"z": [1]}'), ("y", "g", "")),
    ]
    meant = [
        {"role": "system", "content": "S"},
        USER,
        calling(("x", "f", {"z": [1]}), ("y", "g", {})),
    ]
    body = {"messages": [*sent, result("y", "2"), result("x", "1")], "tools": TOOLS, **fields}
    turn = unspool.prepare(body, "tencent/Hy3", template=template("Hy3"))
    meant += [result("x", "1"), result("y", "2")]
    assert turn.prompt.text == theirs(template("Hy3"), meant, tools=TOOLS, reasoning_effort=effort)
    assert bool(turn.pipeline.parse("a </think>").reasoning) == (effort != "no_think")


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            r"content\[0\].type",
        ),
        ({"messages": [USER], "reasoning_effort": "huge"}, "reasoning_effort must be one of"),
    ],
)
def test_what_hy_cannot_show_is_refused(fields, field):
    with pytest.raises(RequestError, match=field):
        render(fields, "hy_v3", template="{{ messages }}")


@pytest.mark.parametrize(("name", "format"), [("Kimi-K2.6", "kimi_k2"), ("Hy3", HY)])
def test_the_callers_text_never_becomes_a_control_token(name, format):
    tokenizer = stand_in(format)

    def controls(text):
        parts = [{"type": "text", "text": half} for half in (text[:4], text[4:])]
        history = [
            {"role": "user", "name": text, "content": parts},
            calling(("x", text, json.dumps({text: [text]})), reasoning=text, content=text),
            result(text, text),
        ]
        body = {"messages": history, "tools": [tool("f", x={"enum": [text]})]}
        prompt = render(body, format, template=template(name))
        ids = prompt.encode(tokenizer)
        assert tokenizer.decode(ids) == prompt.text
        return [i for i in ids if i in tokenizer.controls.values()]

    assert controls("".join(tokenizer.controls)) == controls("harmless")


def test_the_environment_is_that_of_transformers():
    source = """
    {% for m in messages %}
        {% generation %}{{ m | tojson }}{{ m }}{% endgeneration %}
        {{ m | tojson(ensure_ascii=True, indent=1) }}
        {% break %}
    {% endfor %}{{ strftime_now("%%") }}"""
    messages = [{"role": "user", "content": "<é> [1]"}] * 2
    assert render({"messages": messages}, "hy_v3", template=source).text == theirs(source, messages)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ raise_exception('no ' + messages[0].content) }}", "no a < b"),
        ("{{ messages.pop() }}", "unsafe"),
        ("{{ messages.__class__.mro() }}", "unsafe"),
    ],
)
def test_a_template_that_fails_or_leaves_its_sandbox(source, cause):
    with pytest.raises(RequestError, match=cause):
        render({"messages": [USER]}, "hy_v3", template=source)


def test_where_a_template_comes_from(tmp_path):
    folder, body = tmp_path / "Kimi-K2.6", {"messages": [USER]}
    folder.mkdir()
    byte_level(()).save(str(folder / "tokenizer.json"))
    with pytest.raises(UsageError, match="template="):
        render(body, str(folder))
    with pytest.raises(UsageError, match="template="):
        render(body, "kimi_k2")
    (folder / "tokenizer_config.json").write_text('{"bos_token": {"content": "B"}}')
    (folder / "chat_template.jinja").write_text("{{ bos_token }}{{ 'T' if messages }}")
    assert render(body, str(folder)).text == "BT"
    assert render(body, "kimi_k2", tokenizer=unspool.load_tokenizer(folder)).text == "BT"
    assert render(body, "kimi_k2", template=folder).text == "BT"
    assert render(body, "kimi_k2", template=str(folder / "chat_template.jinja")).text == "T"
    with pytest.raises(UsageError, match="line 1"):
        render(body, "kimi_k2", template="{% if messages is %}")


def test_a_marker_in_a_prefill_does_not_decide_where_the_output_starts():
    body = {"messages": [USER, {"role": "assistant", "content": "Use <think:opensource>"}]}
    assert (
        unspool.prepare(body, "hy_v3", template=template("Hy3")).pipeline.parse("a").content == "a"
    )
