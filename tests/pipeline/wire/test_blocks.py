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
