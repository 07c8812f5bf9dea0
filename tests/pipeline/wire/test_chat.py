"""Chat Completions, read by the accumulator of OpenAI's SDK."""

import json

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

import unspool
from support.strategies import SAMPLE, SAMPLE_TOOLS
from support.streams import frames_of, gather
from unspool import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    ContentDelta,
    Finish,
    Logprobs,
    SourceError,
    Usage,
)
from unspool.wire import ChatEncoder, TurnFailed

TEXT = unspool.formats.format_for("kimi_k3").write(SAMPLE)
CALL = "</think><|tool_call_begin|>f:0<|tool_call_argument_begin|>"


def decode(data):
    lines = [line.removeprefix(b"data: ") for line in data.split(b"\n\n")[:-1]]
    return [json.loads(line) if line != b"[DONE]" else "DONE" for line in lines]


def encode(frames, **options):
    encoder = ChatEncoder("m", **options)
    return decode(b"".join(map(encoder.feed_sse, frames)) + encoder.finish_sse())


def accumulate(chunks):
    state = ChatCompletionStreamState()
    for chunk in chunks[:-1]:
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    assert chunks[-1] == "DONE"
    return state.current_completion_snapshot


@pytest.mark.parametrize("deltas", [[TEXT], list(TEXT)], ids=["whole", "characters"])
def test_the_sdk_gets_the_message_back(deltas):
    frames = frames_of("kimi_k3", deltas, tools=SAMPLE_TOOLS)
    [choice] = accumulate(encode(frames, reasoning_field="reasoning_content")).choices
    message = choice.message
    assert (message.role, message.reasoning_content, message.content) == (
        "assistant",
        "Hm.",
        "On it.",
    )
    calls = [(call.id, call.function.name, call.function.arguments) for call in message.tool_calls]
    assert calls == [(call.id, call.name, call.arguments) for call in gather(frames).tool_calls]
    assert choice.finish_reason == "tool_calls"


def test_a_frames_calls_share_one_chunk_and_the_finish_has_its_own():
    chunks = encode([[event for frame in frames_of("kimi_k3", [TEXT]) for event in frame]])
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks[:-1]]
    assert [list(delta) for delta in deltas] == [
        ["role"],
        ["reasoning"],
        ["content"],
        ["tool_calls"],
        [],
    ]
    assert [call["index"] for call in deltas[3]["tool_calls"]] == [0, 1]


def test_spliced_chunks_equal_the_objects():
    frames = frames_of("kimi_k3", list(TEXT.replace("On", '"\ud800\0hole\0')))
    encoder = ChatEncoder("m", id="x", created=1)
    objects = [chunk for frame in frames for chunk in encoder.feed(frame)]
    assert encode(frames, id="x", created=1)[:-1] == objects


def test_indexes_have_no_gap_after_a_stage_drops_a_call():
    frames = [
        [
            CallStart(1, "f", "x"),
            ArgumentsDelta(1, "{}"),
            CallEnd(1, "f", "{}", "x"),
            Finish("tool_calls"),
        ]
    ]
    assert accumulate(encode(frames)).choices[0].message.tool_calls[0].index == 0


@pytest.mark.parametrize(
    ("frames", "code"),
    [
        (frames_of("kimi_k2", [CALL + "oops"]), "invalid_tool_call"),
        (frames_of("kimi_k2", ["a"], "abort"), "engine_error"),
        ([[ContentDelta("a")]], "engine_error"),
    ],
)
def test_a_failed_turn_is_an_error(frames, code):
    assert encode(frames)[-1]["error"]["code"] == code
    with pytest.raises(TurnFailed):
        ChatEncoder("m").response(gather(frames))


def test_choices_share_one_usage_chunk_and_carry_logprobs():
    encoder, entry = (
        ChatEncoder("m", n=2, include_usage=True),
        {"token": "a", "logprob": -1, "top_logprobs": []},
    )
    frame = [Logprobs([entry]), ContentDelta("a"), Finish("stop", usage=Usage(5, 3, 2))]
    chunks = decode(encoder.feed_sse(frame, 0) + encoder.feed_sse(frame, 1) + encoder.finish_sse())
    completion = accumulate(chunks)
    assert [choice.logprobs.content[0].token for choice in completion.choices] == ["a", "a"]
    assert chunks[-2]["choices"] == []
    assert (
        completion.usage.total_tokens,
        completion.usage.completion_tokens_details.reasoning_tokens,
    ) == (11, 4)


def test_the_unstreamed_response_is_valid():
    response = ChatEncoder("m").response(gather(frames_of("kimi_k3", [TEXT])))
    assert len(ChatCompletion.model_validate(response).choices[0].message.tool_calls) == 2


async def test_a_broken_source_ends_the_stream_with_an_error():
    async def source():
        yield "a"
        raise SourceError("gone")

    events = ChatEncoder("m").events(unspool.pipeline_for("kimi_k2")(source()))
    assert [event async for event in events][-1]["error"]["message"] == "gone"
