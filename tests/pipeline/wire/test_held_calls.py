"""No client can run a broken call, in any protocol."""

import re
from functools import partial

import pytest

import unspool
from support import tool
from support.streams import frames_of
from unspool import ArgumentsDelta, CallEnd, CallStart, Finish
from unspool.stages import check_calls
from unspool.wire import ChatEncoder, MessagesEncoder, ResponsesEncoder

pytestmark = pytest.mark.parametrize("kind", [ChatEncoder, ResponsesEncoder, MessagesEncoder])

GOOD = '<tool_call>\n{"name": "shell", "arguments": {"command": "ls"}}\n</tool_call>\n'
OPEN = '<tool_call>\n{"name": "erase", "arguments": {"path": "/home/ada'
INVALID = OPEN + '" "x"}}\n</tool_call>\n'
BROKEN_TURNS = [
    (OPEN, "length", 0),
    (GOOD + OPEN, "length", 1),
    (GOOD + OPEN, "stop", 1),
    (INVALID + GOOD, "stop", 1),
    (GOOD + INVALID + GOOD, "stop", 2),
]


def sent(encoder, frames):
    return (b"".join(map(encoder.feed_sse, frames)) + encoder.finish_sse()).decode()


def has_failed(stream):
    last = stream.split("\n\n")[-2]
    return '"error":{' in last


@pytest.mark.parametrize("cut", [list, lambda text: [text]], ids=["characters", "whole"])
@pytest.mark.parametrize(("text", "reason", "whole_calls"), BROKEN_TURNS)
def test_the_client_never_hears_of_a_broken_call(kind, cut, text, reason, whole_calls):
    stream = sent(kind("m"), frames_of("hermes", cut(text), reason))
    assert "erase" not in stream
    assert "/home" not in stream
    assert not has_failed(stream)
    assert stream.count(r"\"ls\"") == whole_calls * (4 if kind is ResponsesEncoder else 1)
    if kind is ChatEncoder:
        assert re.findall(r'"index":(\d+),"id"', stream) == [str(i) for i in range(whole_calls)]


@pytest.mark.parametrize(("text", "reason", "whole_calls"), BROKEN_TURNS)
def test_a_streamed_call_that_breaks_ends_the_stream_in_an_error(kind, text, reason, whole_calls):
    stream = sent(kind("m", stream_calls=True), frames_of("hermes", list(text), reason))
    assert has_failed(stream)
    after_its_start = stream.partition("erase")[2]
    assert after_its_start
    assert not any(end in after_its_start for end in (".done", "content_block_stop", "[DONE]"))


async def test_a_call_that_a_check_refuses_is_not_sent(kind):
    check = partial(check_calls, check=lambda name, _: "No." if name == "erase" else None)
    tools = [tool("shell", command="string"), tool("erase", path="string")]
    pipeline = unspool.pipeline_for("hermes", tools=tools) | check
    frames = pipeline([*OPEN, '"}}\n</tool_call>\n', *GOOD, unspool.TokenDelta("", (), "stop")])
    stream = b"".join([data async for data in kind("m").stream(frames)]).decode()
    assert ("shell" in stream, "erase" in stream, has_failed(stream)) == (True, False, False)


@pytest.mark.parametrize("stream_calls", [False, True])
def test_a_call_leaves_at_its_end_unless_it_is_streamed(kind, stream_calls):
    encoder = kind("m", stream_calls=stream_calls)
    early = encoder.feed_sse([CallStart(0, "shell", "x"), ArgumentsDelta(0, '{"a": "first')])
    late = encoder.feed_sse([ArgumentsDelta(0, '"}'), CallEnd(0, "shell", '{"a": "first"}', "x")])
    assert (b"shell" in early, b"first" in early) == (stream_calls, stream_calls)
    assert stream_calls or (b"shell" in late and b"first" in late)


def test_a_streamed_call_whose_end_a_stage_dropped_is_an_error(kind):
    frames = [[CallStart(0, "shell", "x"), ArgumentsDelta(0, "{")], [Finish("tool_calls")]]
    assert has_failed(sent(kind("m", stream_calls=True), frames))
