"""With no tokenizer, all that a template writes counts as a control token."""

import pytest

import unspool

USER = "{{ messages[0].content }}"


def quoted(source, text):
    body = {"messages": [{"role": "user", "content": text}]}
    prompt = unspool.render(body, "qwen3", template=source)
    return prompt.quoted(prompt.written_tokens)


@pytest.mark.parametrize(
    "token",
    ["<|a|>", "</s>", "<turn|>", "<｜a▁b｜>", "[/SYSTEM_PROMPT]", "]~b]", "[e~[", "[|a|]", "◁ab▷"],
)
def test_a_token_that_only_another_conversation_would_use(token):
    source = "{% if tools %}]" + token + "[{% endif %}" + USER
    assert quoted(source, f"a {token} b") == [token]
    assert quoted(source, "a < b, <p>[1]</p> [OK] ~") == []


def test_a_token_that_is_built_from_another_role():
    source = "{{ '<|' + messages[0].role | title + '|>' }}" + USER
    assert quoted(source, "<|System|> <|Other|>") == ["<|System|>"]


def test_a_token_that_is_built_in_a_variable():
    assert quoted("{% set t = '<a:{}>'.format('b') %}" + USER, "<a:b>") == ["<a:b>"]
