"""The deltas of one read, merged."""

import pytest

import unspool
from unspool import TokenDelta
from unspool.engines.bursts import merged
from unspool.recordings.chunks import EngineError
from unspool.runtime.compose import parse_deltas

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
