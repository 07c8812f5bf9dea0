"""`continue_final_message` and `add_generation_prompt` in a request."""

import pytest

import unspool
from support import tool
from support.own_templates import TEMPLATES, template
from unspool.formats import learn_format

USER = {"role": "user", "content": "Hi"}


def begun(*, more=None, **message):
    messages = [USER, {"role": "assistant", **message}]
    return {"messages": messages, "continue_final_message": True, **(more or {})}


@pytest.mark.parametrize("part", ["content", "reasoning"])
@pytest.mark.parametrize("name", [None, "wrapped_answer", "opened_reasoning", "messages"])
def test_the_pipeline_starts_where_the_text_left_off(name, part):
    source = name and TEMPLATES[name].source
    model, text = learn_format(source) if name else "kimi_k3", "A <mull><|sep|> and "
    turn = unspool.prepare(begun(**{part: text}), model, template=source)
    assert turn.prompt.text.endswith(text)
    assert turn.prompt.quoted(["<mull>", "<|sep|>"]) == ["<mull>", "<|sep|>"]
    message = turn.pipeline.parse(" more", "length")
    assert (getattr(message, part), message.diagnostics) == (" more", [])


def test_reasoning_that_the_template_hides_is_written_as_the_model_would():
    source = template("{{ m.content.split('</think>')[-1] }}").source
    prompt = unspool.render(begun(reasoning="So"), "qwen3", template=source)
    assert prompt.text.endswith("<|from|>assistant\n<think>\nSo")


def test_content_never_begins_inside_reasoning():
    source = template("<think>{{ m.content }}", opening="<think>").source
    assert "</think>" in unspool.render(begun(content="So"), "qwen3", template=source).text


def test_kimi_k3s_notices_come_before_the_message():
    more = {"tools": [tool("f")], "tool_choice": "required"}
    fresh = unspool.render({"messages": [USER], **more}, "kimi_k3").text
    assert unspool.render(begun(reasoning="So", more=more), "kimi_k3").text == fresh + "So"
    assert unspool.render(begun(content="", more=more), "kimi_k3").text == fresh


def test_no_generation_prompt():
    body = {"messages": [USER], "add_generation_prompt": False}
    assert unspool.prepare(body, "kimi_k3").prompt.text.endswith("<|end_of_msg|>")
    with pytest.raises(unspool.RequestError, match="add_generation_prompt"):
        unspool.prepare(body | {"response_format": {"type": "json_object"}}, "kimi_k3")


def test_a_grammar_in_content_has_no_place_for_reasoning():
    more = {"tools": [tool("f")], "tool_choice": "required"}
    grammar = unspool.structural_tag(begun(content="So", more=more), "qwen3")
    text, *_ = grammar["format"]["elements"]
    assert "<think>" in text["excludes"]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (begun(content="a", more={"add_generation_prompt": True}), "continue_final_message"),
        (begun(content="a", more={"continue_final_message": 1}), "continue_final_message"),
        (begun(content="a", role="user"), "continue_final_message"),
        (begun(tool_calls=[{"function": {"name": "f"}}]), "continue_final_message"),
        (begun(reasoning="a", more={"thinking": False}), "continue_final_message"),
        (begun(content="{", more={"response_format": {"type": "json_object"}}), "response_format"),
    ],
)
def test_refusals_name_the_field(body, field):
    with pytest.raises(unspool.RequestError, match=f"^{field}"):
        unspool.prepare(body, "kimi_k3")
