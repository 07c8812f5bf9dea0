"""One reading of the request."""

import copy
import json

import pytest

import unspool
from support import tool
from unspool import RequestError, prepare, render, structural_tag
from unspool.cli import main
from unspool.requests.chat_body import read_request
from unspool.requests.chat_request import ImagePart, MediaPart, PastCall, TextPart

USER = {"role": "user", "content": "Hi"}
TOOLS = [tool("f", n="integer"), tool("g")]
KWARGS = "chat_template_kwargs"


def request(*messages, **fields):
    return {"messages": list(messages) or [USER], **fields}


def assistant(**function):
    return {"role": "assistant", "tool_calls": [{"id": "a", "function": function}]}


def nested(depth):
    return {"a": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("fields", "effort"),
    [
        ({}, "max"),
        ({"reasoning_effort": "low"}, "low"),
        ({"reasoning_effort": "none"}, None),
        ({"reasoning_effort": "none", KWARGS: {"thinking": True}}, "max"),
        ({"reasoning_effort": "low", KWARGS: {"thinking_effort": "high"}}, "high"),
        ({KWARGS: {"enable_thinking": False, "thinking_effort": "nonsense"}}, None),
        ({KWARGS: {"thinking": True, "enable_thinking": False}}, "max"),
        ({"thinking": {"type": "disabled"}}, None),
        ({"thinking": {"type": "enabled", "effort": "high"}, "reasoning_effort": "low"}, "high"),
        ({"enable_thinking": False}, None),
    ],
)
def test_prompt_grammar_and_pipeline_agree_on_thinking(fields, effort):
    body = request(tools=TOOLS, tool_choice="required", **fields)
    turn = prepare(body, "kimi_k3")
    assert turn.prompt.text.endswith("think<|sep|>" if effort else "response<|sep|>")
    assert (f"thinking_effort={effort}`" in turn.prompt.text) == bool(effort)
    assert ("<|close|>think" in json.dumps(turn.grammar)) == bool(effort)
    assert bool(turn.pipeline.parse("a").reasoning) == bool(effort)
    assert turn.grammar == structural_tag(body, "kimi_k3")


def test_medium_is_for_k3_1_alone():
    assert "thinking_effort=medium" in render(request(reasoning_effort="medium"), "Kimi-K3.1").text


@pytest.mark.parametrize(
    ("body", "field", "allowed"),
    [
        ([], "request", "an object"),
        ({}, "messages", "a list"),
        ({"messages": []}, "messages", "at least one"),
        (request("Hi"), "messages[0]", "an object"),
        (request({"role": "function"}), "messages[0].role", "system, developer, user"),
        (request({"role": "user", "content": 3}), "messages[0].content", "a string or a list"),
        (
            request({"role": "user", "content": [{"type": "txet"}]}),
            "messages[0].content[0].text",
            "string",
        ),
        (
            request({"role": "user", "content": [{"type": "video"}]}),
            "messages[0].content[0].type",
            "image",
        ),
        (request(USER | {"name": 1}), "messages[0].name", "a string, not an integer"),
        (
            request(USER | {"tool_calls": "\ud800"}),
            "messages[0].tool_calls",
            "a list, not a string",
        ),
        (
            request({"role": "assistant", "tool_calls": [{"id": "a"}]}),
            "messages[0].tool_calls[0].function",
            "an object, not null",
        ),
        (
            request(tools=[{"name": "f", "strict": 1}]),
            "tools[0].function.strict",
            "true or false, not an integer",
        ),
        (request(assistant()), "messages[0].tool_calls[0].function.name", "a string"),
        (
            request(assistant(name="f", arguments=[1])),
            "messages[0].tool_calls[0].function.arguments",
            "an object",
        ),
        (
            request({"role": "tool", "tool_call_id": "x"}),
            "messages[0].tool_call_id",
            "id of a call",
        ),
        (request(USER | {"tools": TOOLS}), "messages[0].tools", "system"),
        (
            request({"role": "system", "content": "a", "tools": TOOLS}),
            "messages[0].tools",
            "no content",
        ),
        (
            request({"role": "system", "tools": [tool("a b")]}),
            "messages[0].tools[0].function.name",
            "word",
        ),
        (
            request({"role": "system", "tools": TOOLS}, tools=TOOLS),
            "messages[0].tools[0].function.name",
            "unique",
        ),
        (request(reasoning_effort="medium"), "reasoning_effort", "low, high, max"),
        (request(**{KWARGS: {"thinking": "yes"}}), f"{KWARGS}.thinking", "true or false"),
        (request(tool_choice="required"), "tool_choice", "needs tools"),
        (request(tools=TOOLS, tool_choice={"function": {"name": "h"}}), "tool_choice", "f, g"),
        (request(tools=TOOLS, tool_choice="any"), "tool_choice", '"auto", "none"'),
        (request(parallel_tool_calls=0), "parallel_tool_calls", "true or false"),
        (request(response_format={"type": "xml"}), "response_format.type", "json_schema"),
        (request(tools=[tool("f", a=nested(200))]), "tools", "at most 100"),
    ],
)
def test_a_bad_request_names_the_field_and_what_is_allowed(body, field, allowed):
    with pytest.raises(RequestError) as caught:
        prepare(body, "kimi_k3")
    assert caught.value.field == field
    assert allowed in str(caught.value)


@pytest.mark.parametrize("model", ["kimi_k3", "kimi_k2", "hy_v3"])
def test_the_callers_objects_are_never_changed(model):
    result = {"role": "tool", "tool_call_id": "a", "content": ["x"], "name": None}
    history = (
        {"role": "developer", "content": "a"},
        assistant(name="f", arguments='{"n": 1}'),
        result,
    )
    body = request(
        *history, tools=TOOLS, tool_choice="required", thinking={"keep": "all"}, **{KWARGS: {}}
    )
    before = copy.deepcopy(body)
    prepare(body, model, template=None if model == "kimi_k3" else "{{ messages }}")
    assert json.dumps(body) == json.dumps(before)


def test_messages_are_decoded_into_typed_values():
    video = {"type": "video_url", "video_url": {"url": "v"}}
    parts = ["a", {"type": "refusal", "refusal": "b"}, video]
    turn = assistant(name="f", arguments="{oops") | {"reasoning_content": "Hm.", "content": None}
    body = request({"role": "developer", "content": parts}, turn, {"role": "tool", "id": "a"})
    system, called, result = read_request(body).conversation
    media = MediaPart("video_url", "messages[0].content[2]", video)
    assert (system.role, system.content) == ("system", (TextPart("a\nb", ("a", "b")), media))
    assert (called.reasoning, called.content) == ("Hm.", ())
    assert called.calls == (PastCall(result.call_id, "f", "{oops"),)


@pytest.mark.parametrize(
    ("part", "url"),
    [
        ({"type": "image_url", "image_url": {"url": "data:a", "detail": "low"}}, "data:a"),
        ({"type": "image_url", "image_url": "data:a"}, "data:a"),
        ({"type": "image", "image": "data:a"}, "data:a"),
        ({"type": "image", "url": "data:a"}, "data:a"),
        ({"type": "image"}, None),
        ({"type": "image_url", "image_url": {"url": 3}}, None),
    ],
)
def test_an_image_has_its_url(part, url):
    [message] = read_request(request({"role": "user", "content": [part]})).conversation
    assert message.content == (ImagePart(part["type"], "messages[0].content[0]", part, url),)


def test_a_template_gets_unknown_fields_and_tools_exactly_as_given():
    message = {"mood": {"z": None, "a": 1.0}, "content": "Hi", "role": "user"}
    function = {"x-extra": [], "parameters": {"b": 1, "a": 2}, "strict": None, "name": "f"}
    tools = [{"function": function, "type": "function"}, {"name": "flat"}, {"type": "web_search"}]
    prompt = render(request(message, tools=tools), "hermes", template="{{ [messages, tools] }}")
    assert prompt.text == repr([[message], tools])


@pytest.mark.parametrize("model", ["kimi_k3", "kimi_k2", "hermes"])
def test_lone_surrogates_survive_in_keys_and_values(model):
    odd = {"\ud800": 1}
    turn = assistant(name="\ud801", arguments={"\ud802": "\ud803"}, **odd)
    tools = [{"name": "f", "description": "\ud804", "parameters": {"\ud805": 1}, **odd}]
    body = request(turn | odd | {"reasoning": "\ud806", "content": ["\ud807"]}, tools=tools)
    template = None if model == "kimi_k3" else "{{ [messages, tools] | tojson }}"
    text = prepare(body, model, template=template).prompt.text
    assert set(text) >= set(map(chr, range(0xD800, 0xD808)))


def test_a_typed_requests_defaults_never_reach_the_prompt():
    from pydantic import BaseModel

    class Typed(BaseModel):
        messages: list
        tool_choice: str = "none"

    assert render(Typed(messages=[USER]), "kimi_k3") == render(request(), "kimi_k3")
    assert "tool-choice" not in render(request(), "kimi_k3").text


@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS}, {"tool_choice": "none"}])
def test_nothing_is_constrained_without_need(fields):
    turn = prepare(request(**fields), "kimi_k3")
    assert turn.grammar is None
    assert turn.engine_settings == {
        "skip_special_tokens": False,
        "spaces_between_special_tokens": False,
    }


def test_dynamic_tools_reach_the_grammar_and_the_pipeline():
    turn = prepare(request({"role": "system", "tools": TOOLS}, tool_choice="required"), "kimi_k3")
    assert 'tool=\\"g\\"' in json.dumps(turn.grammar)
    message = unspool.Message(tool_calls=[unspool.ToolCall("", "g", "{}")])
    assert (
        turn.pipeline.parse(unspool.formats.format_for("kimi_k3").write(message)).diagnostics == []
    )


def test_with_no_grammar_the_pipeline_withholds_and_the_rest_is_refused():
    turn = prepare(request(tools=TOOLS, parallel_tool_calls=False), "kimi_k3", constrain=False)
    message = unspool.Message(tool_calls=[unspool.ToolCall("", "g", "{}")] * 2)
    assert (
        len(turn.pipeline.parse(unspool.formats.format_for("kimi_k3").write(message)).tool_calls)
        == 1
    )
    with pytest.raises(RequestError, match=r"tool_choice .* no grammar"):
        prepare(request(tools=TOOLS, tool_choice="required"), "kimi_k3", constrain=False)


def test_the_command(tmp_path, capsys, monkeypatch):
    from support.vocabularies import byte_level

    body = request({"role": "user", "content": "<|sep|>\x1b"}, tools=TOOLS, tool_choice="required")
    (tmp_path / "r.json").write_text(json.dumps(body))
    tokenizer = byte_level(("<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"))
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    def shown(*options):
        assert main(["render", str(tmp_path / "r.json"), "--model", "kimi_k3", *options]) == 0
        return capsys.readouterr().out

    turn = prepare(body, "kimi_k3")
    assert shown() == turn.prompt.text
    assert json.loads(shown("--to", "ids", "--tokenizer", str(tmp_path))) == turn.prompt.encode(
        tokenizer
    )
    assert json.loads(shown("--to", "grammar")) == turn.grammar
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[1;36m<|sep|>\x1b[0m<|sep|>\\u001b" in shown()
