"""The scanner's memory is shared by streams, and must change nothing but speed."""

import pickle
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import unspool
from support.strategies import FORMATS, SAMPLE, soups
from support.streams import frames_of, groups, message_of, with_text
from support.vocabularies import stand_in
from unspool import Limits, Logprobs, TokenDelta, Usage
from unspool.stages.lexing import memory


def read_in_full(format, deltas, **options):
    """A delta that shares its frame takes no shortcut."""
    frames = frames_of(format, [[Logprobs([]), delta] for delta in deltas], **options)
    return [[event for event in frame if event != Logprobs([])] for frame in frames]


def delivered(tokenizer, ids, rng):
    """Mostly one token a step, in one of the ways that engines send it."""
    cut = list(groups(ids, rng.choice([1, 1, 3]), rng.random()))
    spoken = list(with_text(tokenizer, cut, lag=rng.choice([0, 0, 0, 3])))
    extras = {"logprobs": [{"logprob": -1.0}], "usage": Usage(7)}
    return rng.choice(
        [
            (spoken, {"tokenizer": tokenizer}),
            ([replace(delta, **extras) for delta in spoken], {"tokenizer": tokenizer}),
            (spoken, {"tokenizer": tokenizer, "constrained": True}),
            (spoken, {}),
            ([TokenDelta(None, group) for group in cut], {"tokenizer": tokenizer}),
            ([TokenDelta(delta.text) for delta in spoken], {}),
        ]
    )


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
@given(data=st.data(), seed=st.integers(0, 999))
def test_remembered_steps_give_the_frames_and_spans_of_a_full_reading(format, data, seed):
    tokenizer, rng = stand_in(format), random.Random(seed)
    pieces = [piece or "東 a" for piece in data.draw(soups(format))]
    texts = ["".join(group) for group in groups(pieces, 200, seed)]
    ids = [i for text in texts for i in tokenizer.encode(text, controls=rng.random() < 0.9)]
    deltas, options = delivered(tokenizer, ids, rng)
    expected = read_in_full(format, deltas, **options)
    for _ in range(3):  # a stream learns only some of its steps
        assert frames_of(format, deltas, **options) == expected


def test_streams_with_other_limits_do_not_share_steps():
    output = "<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>" + '{"a": [[1]]}'
    output = f"<|tool_calls_section_begin|>{output}<|tool_call_end|><|tool_calls_section_end|>"
    for nesting, calls in [(3, 1), (2, 0), (3, 1)]:
        message = message_of("kimi_k2", output, limits=Limits(nesting=nesting))
        assert len(message.tool_calls) == calls


def test_a_full_memory_starts_afresh_in_the_middle_of_a_stream(monkeypatch):
    monkeypatch.setattr(memory, "_CAPACITY", 7)
    format = unspool.formats.format_for("kimi_k2").replace(name="forgetful")
    deltas = list(map(TokenDelta, format.write(SAMPLE, thinking=True)))
    assert frames_of(format, deltas) == read_in_full(format, deltas)
    assert sum(1 + len(place.steps) for place in format.table.memory._places.values()) <= 8


def test_steps_with_many_events_fill_the_memory_sooner(monkeypatch):
    monkeypatch.setattr(memory, "_CAPACITY", 100)
    format = unspool.formats.format_for("hermes").replace(name="forgetful")
    kept = []
    with unspool.pipeline_for(format).parser() as parser:
        parser.feed('<tool_call>{"name": "f", "arguments": {"a": "')
        for count in range(40):
            parser.feed("\n" * count + "\t" * (40 - count))
            places = format.table.memory._places.values()
            kept.append(sum(len(step.events) for place in places for step in place.steps.values()))
    assert 40 <= max(kept) <= 100


def test_a_stage_that_empties_its_frames_does_not_spoil_later_streams():
    async def emptying(frames):
        async for frame in frames:
            yield frame[:]
            frame.clear()

    pipeline = unspool.pipeline_for("kimi_k2").insert(emptying, after=unspool.stages.scan)
    for _ in range(2):
        with pipeline.parser() as parser:
            assert parser.feed("a</think>") == [unspool.ReasoningDelta("a"), unspool.ReasoningEnd()]


def test_no_output_travels_with_a_pickled_pipeline():
    message_of("kimi_k2", ["a", "<swordfish"])
    assert b"swordfish" not in pickle.dumps(unspool.pipeline_for("kimi_k2"))


def test_text_that_comes_after_its_ids_and_alone_is_counted():
    tokenizer = stand_in("kimi_k2")
    spoken = [TokenDelta(text, tokenizer.encode(text)) for text in ("a", "</think>")]
    deltas = [spoken[0], TokenDelta("", tokenizer.encode("zq")), "zq", spoken[1]]
    message = message_of("kimi_k2", deltas, tokenizer=tokenizer, constrained=True)
    assert message.spans.reasoning == ((0, 3),)
