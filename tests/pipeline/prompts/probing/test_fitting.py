"""Small templates of our own, each with one habit, get the conversation that they want."""

import copy
import json

import pytest

import unspool
from support import tool
from unspool.formats import ChatTemplate, format_for

FORMAT = format_for("hermes").replace(prompt=ChatTemplate())
USER = {"role": "user", "content": "Q"}
PIECES = {
    "head": "{% for t in tools or [] %}({{ t.function.name }}){% endfor %}",
    "check": "",
    "text": "{{ m.content }}",
    "calls": "m.tool_calls or []",
    "call": "{{ c.function.arguments | tojson }}",
    "tail": "",
}


def template(**changes):
    p = PIECES | changes
    return (
        f"{p['head']}{{% for m in messages %}}{p['check']}|{{{{ m.role }}}}:{p['text']}"
        f"{{% for c in {p['calls']} %}}@{p['call']}{{% endfor %}}{{% endfor %}}{p['tail']}"
    )


def refuses(condition):
    return f"{{% if {condition} %}}{{{{ raise_exception('no') }}}}{{% endif %}}"


def prompt(source, *messages, **fields):
    body = {"messages": list(messages) or [USER], **fields}
    before = copy.deepcopy(body)
    text = unspool.render(body, FORMAT, template=source).text
    assert body == before
    return text


def calling(*arguments, **fields):
    calls = [
        {"id": f"call_{i}", "function": {"name": "f", "arguments": text}}
        for i, text in enumerate(arguments)
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls, **fields}


def result(number=0, content="R"):
    return {"role": "tool", "tool_call_id": f"call_{number}", "content": content}


def said(role, content):
    return {"role": role, "content": content}


@pytest.mark.parametrize(
    ("call", "whole", "cut"),
    [
        (PIECES["call"], '{"a": "é"}', r'{"unparsed_arguments": "{\"a\":"}'),
        ("{{ '' + c.function.arguments }}", '{"a":"é"}', '{"a":'),
        ("{{ c.function.arguments }}", '{"a":"é"}', '{"a":'),
        (
            "{% for k, v in c.function.arguments.items() %}{{ k }}={{ v }}{% endfor %}",
            "a=é",
            'unparsed_arguments={"a":',
        ),
    ],
)
def test_arguments_are_encoded_once_and_a_cut_call_is_kept(call, whole, cut):
    text = prompt(template(call=call), USER, calling('{"a":"é"}', '{"a":'))
    assert text == f"|user:Q|assistant:@{whole}@{cut}"


CHUNKS = (
    "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
    "{{ '~' + p.thinking + '~' if p.type == 'thinking' else p.text }}{% endfor %}{% endif %}"
)
BLOCKS = (
    "{% if m.content is string %}{{ m.content }}{% else %}{% for b in m.content.blocks %}"
    "{{ '~' + b.text + '~' if b.type == 'thoughts' else b.text }}{% endfor %}{% endif %}"
)
DESCRIBING = "{% for t in tools or [] %}{{ t.function.description + t.function.name }}{% endfor %}"
FIELDS = ("reasoning_content", "reasoning", "thinking", "tool_plan", "thought")


@pytest.mark.parametrize(
    "text",
    [
        *(f"{{{{ '~' + m.{f} + '~' if m.{f} }}}}{{{{ m.content }}}}" for f in FIELDS),
        CHUNKS,
        BLOCKS,
    ],
)
def test_reasoning_goes_where_it_is_shown(text):
    turn = calling("{}", reasoning="T", content="A")
    assert prompt(template(text=text), USER, turn) == "|user:Q|assistant:~T~A@{}"


def test_reasoning_is_inline_only_for_a_template_that_knows_the_tags():
    turn = said("assistant", "A") | {"reasoning": "T"}
    knowing = template(tail="{{ '<think>' if add_generation_prompt }}")
    assert "<think>\nT\n</think>\n\nA" in prompt(knowing, USER, turn)
    assert "T" not in prompt(knowing, USER, turn, USER)
    assert prompt(template(), USER, turn) == "|user:Q|assistant:A"


@pytest.mark.parametrize(
    "is_off",
    [
        "enable_thinking is false",
        "thinking is false",
        "reasoning is false",
        "thinking_mode == 'disabled'",
        "thinking_budget == 0",
        "reasoning_effort | default('no_think') == 'no_think'",
    ],
)
@pytest.mark.parametrize("thinking", [True, False])
def test_the_switch(is_off, thinking):
    head = refuses("reasoning_effort is defined and reasoning_effort not in ('no_think', 'high')")
    source = template(head=head * ("effort" in is_off), tail=f"{{{{ ' off' if {is_off} }}}}")
    assert prompt(source, enable_thinking=thinking).endswith("off") != thinking


def test_the_callers_own_option_outranks_a_translated_switch():
    source = template(tail=" {{ thinking_budget }}")
    options = {"enable_thinking": True, "thinking_budget": 512}
    assert prompt(source, chat_template_kwargs=options).endswith(" 512")


@pytest.mark.parametrize(
    ("known", "asked", "given"),
    [
        (["low", "medium", "xhigh"], "high", "xhigh"),
        (["low", "medium", "xhigh"], "minimal", "low"),
        (["low", "medium", "xhigh"], "medium", "medium"),
        (None, "max", "high"),
    ],
)
def test_the_nearest_effort(known, asked, given):
    head = refuses(f"reasoning_effort | default('low') not in {known}") if known else ""
    source = template(head=head, tail=" {{ reasoning_effort }}")
    assert prompt(source, reasoning_effort=asked) == f"|user:Q {given}"


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ("", "|system:S|user:Q|system:D"),
        (refuses("m.role == 'system' and not loop.first"), "|system:S|user:Q|user:D"),
        (
            "{% if m.role == 'system' and not loop.first %}{% continue %}{% endif %}",
            "|system:S|user:Q|user:D",
        ),
        (refuses("m.role == 'system'"), "|developer:S|user:Q|developer:D"),
        (refuses("m.role in ('system', 'developer')"), "|user:S\n\nQ|user:D"),
    ],
)
def test_every_system_message_is_shown(check, expected):
    messages = said("system", "S"), USER, said("developer", "D")
    assert prompt(template(check=check), *messages) == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"calls": "(m.tool_calls or [])[:1]"}, "|assistant:@{}|tool:R|assistant:@{}|tool:S"),
        ({"check": refuses("m.role == 'tool'")}, "|user:The tool returned:\nR|user:The tool"),
        ({"text": "{{ m.name + '=' if m.role == 'tool' }}{{ m.content }}"}, "|tool:f=R|tool:f=S"),
        ({"check": refuses("m.role == 'tool' and m.tool_call_id | length != 9")}, "R|tool:S"),
        (
            {"text": "{{ m.content[0].text if m.role == 'tool' else m.content }}"},
            "|tool:R|tool:S",
        ),
        ({"text": "{% for p in m.content %}{{ p.text }}{% endfor %}"}, "@{}|tool:R|tool:S"),
        ({"calls": "[]"}, '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>|tool:R'),
    ],
)
def test_calls_and_results(changes, expected):
    messages = USER, calling("{}", "{}"), result(1, "S"), result(0)
    assert expected in prompt(template(**changes), *messages)


FIRST_ONLY = refuses("m.role == 'system' and not loop.first")
THIS_TURNS = "{{ m.reasoning if 'user' not in messages[loop.index:] | map(attribute='role') }}"


@pytest.mark.parametrize(
    ("reasoning", "expected"),
    [("{{ m.reasoning }}", "|user:D"), (THIS_TURNS, "\n\nSystem message:\nD")],
)
def test_a_system_message_after_a_result_keeps_the_turns_reasoning(reasoning, expected):
    source = template(check=FIRST_ONLY, text=reasoning + "{{ m.content }}")
    messages = USER, calling("{}", reasoning="T"), result(), said("system", "D")
    assert prompt(source, *messages) == "|user:Q|assistant:T@{}|tool:R" + expected


def test_a_user_is_added_only_for_a_template_that_needs_one():
    messages = said("system", "S"), calling("{}"), result()
    needing = template(head=refuses("'user' not in messages | map(attribute='role')"))
    assert prompt(needing, *messages) == "|system:S|user:(Continue.)|assistant:@{}|tool:R"
    assert prompt(template(), *messages) == "|system:S|assistant:@{}|tool:R"


@pytest.mark.parametrize(
    ("fields", "thinks"),
    [
        ({"reasoning_effort": "high"}, True),
        ({"chat_template_kwargs": {"thinking_effort": "low"}}, True),
        ({"reasoning_effort": "high", "thinking": False}, False),
        ({"reasoning_effort": "none"}, False),
        ({"reasoning_effort": "no_think"}, False),
        ({}, False),
    ],
)
@pytest.mark.parametrize("is_on", ["thinking", "reasoning", "thinking_mode == 'enabled'"])
def test_an_effort_turns_the_switch_on(is_on, fields, thinks):
    source = template(tail=f"{{{{ ' on' if {is_on} }}}}")
    assert prompt(source, **fields).endswith(" on") == thinks


def test_an_id_that_is_used_again_loses_no_result():
    earlier = "messages[:loop.index0] | map(attribute='tool_call_id')"
    check = (
        f"{{% if m.role == 'tool' and m.tool_call_id in {earlier} %}}{{% continue %}}{{% endif %}}"
    )
    messages = USER, calling("{}"), result(), calling("{}"), result(0, "S")
    assert prompt(template(check=check), *messages).endswith("|tool:R|assistant:@{}|tool:S")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"text": "{{ m.content if not m.tool_calls }}"}, "|assistant:A|assistant:@{}|tool:R"),
        ({"text": "{{ m.tool_plan if m.tool_calls else m.content }}"}, "|assistant:A@{}|tool:R"),
        (
            {
                "text": "{{ m.content if not m.tool_calls }}",
                "check": refuses("not loop.first and loop.previtem.role == m.role"),
            },
            "|assistant:@{}|tool:(With this call, the assistant said: A)\n\nR",
        ),
    ],
)
def test_text_beside_a_call_is_kept(changes, expected):
    messages = USER, calling("{}", content="A"), result()
    assert prompt(template(**changes), *messages) == "|user:Q" + expected


def test_roles_that_must_alternate():
    check = refuses("m.role == 'user' and not loop.first and loop.previtem.role != 'assistant'")
    text = prompt(template(check=check), USER, USER, calling("{}"), result(), USER)
    assert text == "|user:Q\n\nQ|assistant:@{}|tool:R|assistant:(Interrupted.)|user:Q"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"head": DESCRIBING}, "f|user:Q"),
        ({"head": "", "text": "{{ m.content }}{{ m.tools }}"}, "|system:[FUNCTION]|user:Q"),
        (
            {"head": ""},
            "|system:You can call these tools. Each is described in JSON:\nFUNCTION|user:Q",
        ),
    ],
)
def test_tools_are_shown(changes, expected):
    function = json.dumps(tool("f")["function"])
    assert prompt(template(**changes), tools=[tool("f")]) == expected.replace("FUNCTION", function)


def test_the_tool_use_template_is_only_for_tools(tmp_path):
    named = [{"name": name, "template": template(tail=name)} for name in ("default", "tool_use")]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": named}))
    assert prompt(tmp_path).endswith("default")
    assert prompt(tmp_path, tools=[tool("f")]).endswith("tool_use")


def test_deepseek_v4_has_a_prompt():
    assert (
        unspool.render({"messages": [USER]}, "DeepSeek-V4", template=template()).text == "|user:Q"
    )


@pytest.mark.parametrize("value", ["plain", "</think></tool_call><tool_call>"])
def test_markers_that_we_write_in_content_are_tokens_and_the_callers_are_not(value):
    source = template(calls="[]", tail="{{ '<think>' if add_generation_prompt }}")
    turn = calling(json.dumps({"a": value}), reasoning=value, content=value)
    shown = unspool.render({"messages": [USER, turn, result()]}, FORMAT, template=source)
    markers = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
    assert [text for text, is_token in shown.split(markers) if is_token] == [*markers, "<think>"]
    assert shown.text.count(value) == 3
