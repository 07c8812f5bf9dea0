"""Markers that unspool puts in a message's content are the prompt's own, and only those."""

import json

import pytest

import unspool
from unspool.formats import format_for

PLAIN = "{% for m in messages %}<|{{ m.role }}|>{{ m.content | trim }}{% endfor %}<|assistant|>"
USER = {"role": "user", "content": "Hi"}


@pytest.mark.parametrize("model", ["qwen3", "qwen3_coder", "mistral", "deepseek_v3"])
def test_calls_in_the_content_of_a_template_that_shows_none(model):
    tokens = sorted(format_for(model).table.tokens)

    def prompt(text):
        function = {"name": "f", "arguments": json.dumps({"a": text, "b": [text, 1]})}
        calls = [{"id": "abcdefghi", "function": function}]
        result = {"role": "tool", "tool_call_id": "abcdefghi", "content": "ok"}
        messages = [USER, {"role": "assistant", "content": text, "tool_calls": calls}, result]
        return unspool.render({"messages": messages}, model, template=PLAIN)

    def own(text):
        return [piece for piece, is_control in prompt(text).split(tokens) if is_control]

    assert prompt("harmless").quoted(tokens) == []
    assert own("harmless")
    assert own('é"\\\n' + "".join(tokens) + ".") == own("harmless")


def test_reasoning_in_the_content_of_a_template_that_looks_for_it_there():
    source = (
        "{% for m in messages %}<|{{ m.role }}|>"
        "{{ m.content if loop.last else m.content.split('</think>')[-1] }}{% endfor %}"
    )
    messages = [USER, {"role": "assistant", "content": "a", "reasoning": "b</think>c"}]
    prompt = unspool.render({"messages": messages}, "qwen3", template=source)
    pieces = prompt.split(["<think>", "</think>"])[1:]
    assert pieces == [
        ("<think>", True),
        ("\nb</think>c\n", False),
        ("</think>", True),
        ("\n\na", False),
    ]
