"""The Responses and Messages encoders, against the SDKs' own types."""

import pytest
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from support.gateways import CALLING, written
from support.streams import frames_of, gather
from unspool.wire import MessagesEncoder, ResponsesEncoder

TEXT = written(CALLING)
CUT = TEXT.partition("京")[0]


def encode(encoder, text, reason="stop"):
    frames = frames_of("kimi_k3", text, reason)
    return [event for frame in frames for event in encoder.feed(frame)] + encoder.finish()


@pytest.mark.parametrize(("text", "reason"), [(TEXT, "stop"), (CUT, "length")])
@pytest.mark.parametrize(
    ("encoder", "events", "whole"),
    [
        (ResponsesEncoder, ResponseStreamEvent, Response),
        (MessagesEncoder, RawMessageStreamEvent, Message),
    ],
)
def test_every_object_is_valid(encoder, events, whole, text, reason):
    assert TypeAdapter(list[events]).validate_python(encode(encoder("m"), text, reason))
    assert whole.model_validate(encoder("m").response(gather(frames_of("kimi_k3", [text], reason))))


def test_a_cut_call_is_closed_as_incomplete_and_left_out_of_the_response():
    events = encode(ResponsesEncoder("m"), CUT, "length")
    kinds = [event["type"] for event in events]
    assert (
        kinds.count("response.output_item.added") == kinds.count("response.output_item.done") == 4
    )
    assert kinds.count("response.function_call_arguments.done") == 1
    assert events[-2]["item"]["status"] == "incomplete"
    assert len(events[-1]["response"]["output"]) == 3


def test_messages_announces_only_complete_calls_unless_told_otherwise():
    def calls(events):
        return [e for e in events if e.get("content_block", {}).get("type") == "tool_use"]

    assert len(calls(encode(MessagesEncoder("m"), CUT, "length"))) == 1
    streamed = encode(MessagesEncoder("m", stream_calls=True), CUT, "length")
    assert (len(calls(streamed)), streamed[-2]["delta"]["stop_reason"]) == (2, "max_tokens")
    assert encode(MessagesEncoder("m", stream_calls=True), CUT)[-1]["type"] == "error"
