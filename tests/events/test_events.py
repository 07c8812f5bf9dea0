import msgspec
import pytest

import unspool
from support import ROOT
from unspool import CallEnd, Code, ContentDelta, Event, Finish, Message, ToolCall, Usage


def test_tags_are_the_published_ones():
    public = (getattr(unspool, name) for name in unspool.__all__)
    events = [kind for kind in public if isinstance(kind, type) and kind in Event.__subclasses__()]
    assert {kind.__struct_config__.tag for kind in events} == {
        *("token_delta", "reasoning_delta", "reasoning_end", "content_delta", "channel_delta"),
        *(
            "call_start",
            "arguments_delta",
            "value_delta",
            "answer_delta",
            "value_set",
            "call_end",
            "call_aborted",
        ),
        *("diagnostic", "logprobs", "usage", "stop", "finish"),
    }


def test_events_are_frozen_and_round_trip_as_json():
    event = CallEnd(0, "f", "{}", "id")
    with pytest.raises(AttributeError):
        event.name = "g"
    assert msgspec.json.decode(msgspec.json.encode(event), type=CallEnd | Finish) == event


def test_every_code_is_documented():
    page = (ROOT / "docs" / "events.md").read_text(encoding="utf-8")
    assert [code for code in Code if f"`{code}`" not in page] == []


async def test_collect_gathers_frames_and_late_usage():
    async def frames():
        yield [ContentDelta("a")]
        yield [ContentDelta("b"), CallEnd(0, "f", "{}", "x"), Finish("tool_calls")]
        yield [Usage(3, 4)]

    calls = [ToolCall("x", "f", "{}")]
    assert await unspool.collect(frames()) == Message(
        "", "ab", calls, "tool_calls", usage=Usage(3, 4)
    )


def test_to_openai():
    call = {"id": "x", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    assert Message("hm", "", [ToolCall("x", "f", "{}")]).to_openai() == {
        "role": "assistant",
        "content": None,
        "reasoning": "hm",
        "tool_calls": [call],
    }
    assert Message(content="hi").to_openai() == {"role": "assistant", "content": "hi"}
