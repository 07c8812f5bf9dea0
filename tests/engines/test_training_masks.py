"""Where a template marks the assistant's text, `training_sample` agrees with transformers."""

import re
from itertools import compress

import pytest

import unspool
from support import tool
from support.real_templates import real_template_model
from support.vocabularies import byte_level

transformers = pytest.importorskip("transformers")

CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": {"a": "b"}}}
MESSAGES = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello."},
    {"role": "user", "content": "Go on"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "a", "content": "Done"},
    {"role": "assistant", "content": "It is done."},
]


@pytest.mark.parametrize(
    "name", ["LFM2.5-8B-A1B", "LFM2.5-VL-450M", "Laguna-S-2.1", "Laguna-XS-2.1"]
)
def test_the_masks_agree(name):
    model, tools = real_template_model(name), [tool("f", a="string")]
    ours = model.vocabulary
    theirs = transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_level(tuple(sorted(ours.controls))), **ours.config
    )
    expected = theirs.apply_chat_template(
        MESSAGES,
        tools=tools,
        chat_template=model.template.source,
        return_dict=True,
        return_assistant_tokens_mask=True,
    )
    sample = unspool.training_sample({"messages": MESSAGES, "tools": tools}, model)
    assert sample.ids == expected["input_ids"]
    pairs = list(zip(sample.mask, expected["assistant_masks"], strict=True))
    assert all(marked for kept, marked in pairs if kept)
    # These templates also mark the newline after each stop, and Laguna's the generation prompt.
    more = ours.decode(compress(sample.ids, (marked and not kept for kept, marked in pairs)))
    assert re.fullmatch(r"((<assistant>\n?</think>)?\n){3}", more)
