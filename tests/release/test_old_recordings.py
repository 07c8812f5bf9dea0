"""Recordings that a release made, one in each of its formats, give the message that they gave."""

import json

import msgspec
import pytest

import unspool
from support import DATA

LINES = (DATA / "released" / "recordings.jsonl").read_text("utf-8").splitlines()


@pytest.mark.parametrize("case", list(map(json.loads, LINES)), ids=lambda case: case["format"])
async def test_a_released_recording_replays_whole(case, tmp_path):
    (tmp_path / "turn.jsonl").write_text(case["recording"], "utf-8")
    message = await unspool.collect(unspool.replay(tmp_path / "turn.jsonl"))
    assert len(message.tool_calls) == 2
    assert message == msgspec.convert(case["message"], unspool.Message)
