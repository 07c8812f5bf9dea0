"""A grammar offers reasoning only to a model that may be expected to reason."""

import pytest

import unspool

PLAIN = "{% for m in messages %}{{ m.content }}{% endfor %}"


@pytest.mark.parametrize(
    ("template", "fields", "is_offered"),
    [
        (PLAIN, {}, False),
        (PLAIN, {"enable_thinking": True}, True),
        (PLAIN, {"reasoning_effort": "high"}, True),
        (PLAIN, {"messages": [{"role": "user", "content": "Plan in <think> tags."}]}, True),
        (PLAIN + "{% if enable_thinking is false %}Be brief.{% endif %}", {}, True),
        (None, {}, True),
    ],
)
def test_before_a_json_answer(template, fields, is_offered):
    body = {"messages": [{"role": "user", "content": "What do you think?"}], **fields}
    body["response_format"] = {"type": "json_object"}
    grammar = unspool.structural_tag(body, "granite4", template=template)
    assert ('"<think>"' in grammar.gbnf) == is_offered
