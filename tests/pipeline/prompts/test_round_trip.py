"""What is rendered parses back, and what is parsed renders again to the same text."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unspool
from support import reference
from support.strategies import turns
from support.streams import calls_of, groups
from unspool.formats import format_for

USER = {"role": "user", "content": "Hi"}
CASES = {
    "kimi_k3": (None, "<|end_of_msg|>"),
    "Kimi-K2.6": ("Kimi-K2.6", "<|im_end|>"),
    "Kimi-K2-Instruct": ("Kimi-K2-Instruct-0905", "<|im_end|>"),
    "tencent/Hy3": ("Hy3", "<｜hy_eos:opensource｜>"),
}


@pytest.mark.parametrize("model", CASES)
@given(data=st.data(), longest=st.sampled_from([1, 7, 999]))
def test_a_turn_round_trips_and_the_prefix_cache_hits(model, data, longest):
    name, stop = CASES[model]
    template = name and reference(f"templates/{name}.jinja")
    format = format_for(model).in_dialect(":opensource")
    message, options = data.draw(turns(format))
    thinking = options["thinking"] and "Instruct" not in model
    message = unspool.Message(message.reasoning * thinking, message.content, message.tool_calls)
    kept = {"enable_thinking": thinking, "preserve_thinking": True, "preserved_thinking": True}
    body = {"messages": [USER], "tools": options["tools"], "chat_template_kwargs": kept}
    turn = unspool.prepare(body, model, template=template)

    def output_of(said):
        history = body | {"messages": [USER, said.to_openai(), USER]}
        text = unspool.render(history, model, template=template).text
        assert text.startswith(turn.prompt.text)
        return text.removeprefix(turn.prompt.text).partition(stop)[0]

    output = output_of(message)
    builder = unspool.MessageBuilder()
    with turn.pipeline.parser() as parser:
        for chunk in groups(output + stop, longest):
            builder.add(parser.feed(chunk))
        builder.add(parser.finish())
    parsed = builder.message()
    assert (parsed.reasoning, parsed.content, parsed.diagnostics) == (
        message.reasoning,
        message.content,
        [],
    )
    assert json.dumps(calls_of(parsed)) == json.dumps(calls_of(message))
    if "K2" in model:
        assert parsed.tool_calls == message.tool_calls
    assert output_of(parsed) == output
