"""The plugin makes some messages without validation. They must be just like validated ones."""

import pytest
from vllm.entrypoints.generate.base.protocol import DeltaMessage

from unspool.vllm_plugin.delta_messages import text_message


@pytest.mark.parametrize("field", ["content", "reasoning"])
def test_a_text_message_has_the_state_of_a_validated_one(field):
    made, validated = text_message(field, "é"), DeltaMessage(**{field: "é"})
    assert made.__getstate__() == validated.__getstate__()
    assert made.model_dump_json(exclude_unset=True) == f'{{"{field}":"é"}}'


def test_changing_a_text_message_leaves_the_next_alone():
    first = text_message("content", "a")
    first.role, first.other = "assistant", 1
    first.tool_calls.append(None)
    assert text_message("content", "a").__getstate__() == DeltaMessage(content="a").__getstate__()
