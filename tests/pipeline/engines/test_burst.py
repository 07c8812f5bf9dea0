"""The deltas of one read, merged."""

import json

import pytest

import unspool
from unspool import TokenDelta
from unspool.chunks import ChunkReader, EngineError
from unspool.engines.event_stream import Burst, merged
from unspool.runtime.compose import parse_deltas

ENTRY = {"token": "b", "logprob": -1.0}
DELTAS = [TokenDelta(t, [i]) for i, t in enumerate(["a", " b", "</think>", "c", " d", " e"])]


def test_merging_changes_neither_the_message_nor_its_counts():
    fewer = list(merged(DELTAS, frozenset("<")))
    pipeline = unspool.pipeline_for("kimi_k2")
    assert [delta.text for delta in fewer] == ["a b", "</think>", "c d e"]
    assert parse_deltas(pipeline, fewer) == parse_deltas(pipeline, DELTAS)


def test_text_before_a_fault_is_not_lost():
    def failing():
        yield from DELTAS[:2]
        raise EngineError("garbage")

    deltas = merged(failing(), frozenset())
    assert next(deltas).text == "a b"
    with pytest.raises(EngineError):
        next(deltas)


@pytest.mark.parametrize(
    ("middle", "texts"),
    [
        ({"text": "b", "token_ids": [2]}, ["abc"]),
        ({"text": "<", "token_ids": [2]}, ["a", "<", "c"]),
        ({"text": "", "token_ids": [2]}, ["a", "", "c"]),
        ({"text": "b", "token_ids": [2], "logprobs": {"content": [ENTRY]}}, ["a", "b", "c"]),
    ],
)
def test_output_is_held_only_for_a_read_of_several_deltas(middle, texts):
    choices = {"text": "a", "token_ids": [1]}, middle, {"text": "c", "token_ids": [3]}
    events = [json.dumps({"choices": [choice]}).encode() for choice in choices]
    burst = Burst(None)
    deltas = list(burst.begin(events, ChunkReader(), frozenset("<")))
    assert [delta.text for delta in deltas] == texts
    assert [id for delta in deltas for id in delta.token_ids] == [1, 2, 3]
    assert burst.under_way == (len(texts) > 1)
