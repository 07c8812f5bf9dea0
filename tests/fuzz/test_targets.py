"""The fuzzer's targets stay runnable, and what it has found stays mended."""

import copy

import pytest

import unspool
from fuzz.targets import SEEDS
from support.own_templates import JSON, NAME, with_calls
from support.promises import check_any_output
from unspool.formats.learning.learner import learn
from unspool.testing import check_chunkings
from unspool.wire.messages_reader import Messages


@pytest.mark.parametrize("target", SEEDS, ids=lambda target: target.__name__)
def test_the_seeds_keep_the_promises(target):
    seeds = list(SEEDS[target]())
    assert seeds
    for seed in seeds:
        target(seed)


@pytest.mark.parametrize(
    ("format", "text"),
    [
        # Whitespace in JSON can be the framing of a marker.
        ("hermes", '<tool_call>{"name": "f", "arguments": {"s": \n<tool_call>'),
        # A stray tag may get another attribute.
        ("kimi_k3", '<|open|> key="n" type="number"}'),
    ],
)
def test_findings_do_not_depend_on_chunking(format, text):
    assert check_chunkings(unspool.pipeline_for(format), text).diagnostics


def test_reading_a_messages_body_leaves_it_as_it_was():
    result = {"type": "tool_result", "tool_use_id": "a"}
    body = {"messages": [{"role": "user", "content": [result]}]}
    before = copy.deepcopy(body)
    Messages().read(body, "m")
    assert body == before


def test_a_template_that_ends_reasoning_after_each_call_is_refused():
    call = f"<|act|>{{{{ c.id }}}}<|is|>{NAME}<|on|>{JSON}<|cut|></mull>"
    with pytest.raises(unspool.UsageError, match="no format can be learned"):
        learn(with_calls(call, "<|go|>", "<|og|>"))


@pytest.mark.parametrize(("again", "delivered"), [("1", 1), ("2", 0)])
def test_a_repeated_key_is_delivered_only_with_the_same_value(again, delivered):
    text = f'<tool_call>{{"name": "f", "arguments": {{"n": 1, "n": {again}}}}}</tool_call>'
    assert len(check_any_output("hermes", list(text)).tool_calls) == delivered
