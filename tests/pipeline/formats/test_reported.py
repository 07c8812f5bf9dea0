"""One case for each kind of fault that has been reported against the engines' parsers."""

import json

import pytest

import unspool
from support import DATA
from support.streams import calls_of, deliveries, groups, message_of, with_text
from support.vocabularies import encode, stand_in
from unspool.testing import check_chunkings

REPORTED, SLIPS = (
    [json.loads(line) for name in names for line in (DATA / name).read_bytes().splitlines()]
    for names in (["reported.jsonl"], ["slips.jsonl", "slips_2.jsonl"])
)
CASES = [*REPORTED, *SLIPS]


def check(message, case):
    expected = case["expected"]
    assert message.reasoning.strip() == (expected["reasoning"] or "").strip()
    assert message.content.strip() == (expected["content"] or "").strip()
    wanted = [(call["name"], call["arguments"]) for call in expected["tool_calls"]]
    assert json.dumps(calls_of(message), sort_keys=True) == json.dumps(wanted, sort_keys=True)
    for found, call in zip(message.tool_calls, expected["tool_calls"], strict=True):
        assert found.id == call.get("id", found.id)
    assert len({call.id for call in message.tool_calls}) == len(wanted)
    if case in SLIPS:
        assert message.diagnostics
        assert not message.aborted_calls
    natural = case["finish_reason"] == "stop" and wanted
    assert message.finish_reason == ("tool_calls" if natural else case["finish_reason"])


def options_of(case):
    return {"tools": case["tools"], "thinking": case["thinking"]}


@pytest.mark.parametrize(
    "case", [case for case in CASES if isinstance(case["raw"], str)], ids=lambda case: case["id"]
)
def test_as_text(case):
    pipeline = unspool.pipeline_for(case["format"], **options_of(case))
    check(check_chunkings(pipeline, case["raw"], case["finish_reason"], cuts=1500), case)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_as_tokens(case):
    tokenizer = stand_in(case["format"])
    ids = encode(tokenizer, case["raw"])
    lagging = [with_text(tokenizer, groups(ids, 3), lag) for lag in (1, 7, 40)]
    for deltas in (*deliveries(tokenizer, ids), *lagging):
        options = options_of(case) | {"tokenizer": tokenizer}
        check(message_of(case["format"], deltas, case["finish_reason"], **options), case)
