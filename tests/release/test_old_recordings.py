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
    given = msgspec.convert(case["message"], unspool.Message)
    assert len(given.tool_calls) == 2
    if "unknown_tool" in (diagnostic.code for diagnostic in given.diagnostics):
        # Its tool_choice excludes the second call, and the policy on calls is today's.
        assert [call.name for call in message.aborted_calls] == [given.tool_calls[1].name]
        assert message.tool_calls == given.tool_calls[:1]
        message = await unspool.collect(unspool.replay(tmp_path / "turn.jsonl", tool_choice="auto"))
        given = msgspec.structs.replace(given, diagnostics=[])
    assert message == given
