"""What the clients change: leaks, calls that are not whole, and the finish reason."""

import json

import anyio
import httpx2
import openai
import pytest

from support.providers import (
    ASKED,
    DONE,
    LEAK,
    Body,
    async_sdk,
    call,
    chunk,
    chunks_of,
    joined,
    more,
    sdk,
    spelled,
    sse,
    through,
    whole,
)

LEAKING = sse(chunk(role="assistant"), *spelled(LEAK), chunk("stop"), DONE)


def assert_recovered(choice):
    message, (recovered,) = choice.message, choice.message.tool_calls
    assert (message.reasoning, message.reasoning_content, message.content) == (
        "Hm.",
        "Hm.",
        "Wait.",
    )
    assert recovered.id
    assert recovered.function.name == "weather"
    assert json.loads(recovered.function.arguments) == {"city": "Köln"}
    assert choice.finish_reason == "tool_calls"


def streamed(client):
    with client.chat.completions.stream(**ASKED) as stream:
        return stream.until_done().current_completion_snapshot.choices[0]


def test_a_leak_is_recovered_streamed_and_whole():
    assert_recovered(streamed(sdk(LEAKING)))
    assert_recovered(sdk(whole(content=LEAK)).chat.completions.create(**ASKED).choices[0])


async def test_the_sync_client_works_inside_an_event_loop():
    assert_recovered(streamed(sdk(LEAKING)))


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_async_client(backend):
    async def main():
        async with async_sdk(LEAKING).chat.completions.stream(**ASKED) as stream:
            assert_recovered((await stream.until_done()).current_completion_snapshot.choices[0])
        completion = await async_sdk(whole(content=LEAK)).chat.completions.create(**ASKED)
        assert_recovered(completion.choices[0])

    anyio.run(main, backend=backend)


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_line_ends_and_reads_change_nothing(ending, size):
    data = LEAKING.replace(b"\n", ending)
    assert_recovered(streamed(sdk(Body(*(data[i : i + size] for i in range(0, len(data), size))))))


@pytest.mark.parametrize(
    "end", [sse(chunk("stop")), sse(chunk("stop")).rstrip() + b"\n\ndata: [DONE]", DONE, b""]
)
def test_a_stream_may_lack_its_ending(end):
    assert_recovered(streamed(sdk(sse(chunk(role="assistant"), *spelled(LEAK), end))))


def test_the_model_argument_overrides_the_request():
    leak = whole(content='[TOOL_CALLS]weather[ARGS]{"city": "Köln"}')
    response = through(leak, ASKED | {"model": "mine"}, model="mistral")
    message = response.json()["choices"][0]["message"]
    assert (message["content"], message["tool_calls"][0]["function"]["name"]) == (None, "weather")


def test_each_choice_is_cleaned_by_itself():
    first, second = spelled(LEAK), [chunk(index=1, content=c) for c in "a <b"]
    mixed = [c for pair in zip(first, second, strict=False) for c in pair] + first[len(second) :]
    chunks = chunks_of(through(sse(*mixed, chunk("stop", 1), chunk("stop"), DONE)))
    assert [joined(chunks, index=i) for i in (0, 1)] == ["Wait.", "a <b"]
    assert [joined(chunks, "finish_reason", i) for i in (0, 1)] == ["tool_calls", "stop"]


def test_a_call_is_held_until_whole_and_chunks_keep_coming():
    given = [chunk(tool_calls=[call("", index=0)]), more('{"city"'), more(': "Rome"}')]
    chunks = chunks_of(through(sse(*given, chunk("tool_calls"), DONE)))
    assert [c["choices"][0]["delta"] for c in chunks[:3]] == [{}, {}, {}]
    assert joined(chunks, "tool_calls") == [call('{"city": "Rome"}', index=0)]


def test_a_finish_reason_in_the_middle_of_a_call_waits_for_it():
    start = chunk("tool_calls", tool_calls=[call('{"city"', index=0)])
    chunks = chunks_of(through(sse(start, more(': "Rome"}'), DONE)))
    assert joined(chunks, "tool_calls") == [call('{"city": "Rome"}', index=0)]
    assert joined(chunks, "finish_reason") == "tool_calls"


def test_a_repeated_finish_reason_follows_too():
    chunks = chunks_of(through(sse(*spelled(LEAK), chunk("stop"), chunk("stop", content=""), DONE)))
    assert joined(chunks, "finish_reason") == "tool_calls" * 2


def test_a_call_cut_by_the_limit_is_not_delivered():
    cut = call('{"city": "Ro', index=0)
    chunks = chunks_of(through(sse(chunk(tool_calls=[cut]), chunk("length"), DONE)))
    assert (joined(chunks, "tool_calls"), joined(chunks, "finish_reason")) == ([], "length")
    (choice,) = through(whole("length", tool_calls=[cut])).json()["choices"]
    assert (choice["message"], choice["finish_reason"]) == ({"role": "assistant"}, "length")


@pytest.mark.parametrize("end", [sse(chunk("tool_calls"), DONE), DONE, b""])
@pytest.mark.parametrize("arguments", ['{"city": "Ro', '{"city": Rome}'])
def test_a_turn_whose_only_call_is_bad_ends_in_an_error(arguments, end):
    client = sdk(sse(chunk(tool_calls=[call(arguments, index=0)]), end))
    with pytest.raises(openai.APIError) as raised:
        streamed(client)
    assert raised.value.code == "invalid_tool_call"


def test_a_whole_turn_whose_only_call_is_bad_is_a_502():
    with pytest.raises(openai.InternalServerError) as raised:
        sdk(whole("tool_calls", tool_calls=[call("{")])).chat.completions.create(**ASKED)
    assert (raised.value.status_code, raised.value.code) == (502, "invalid_tool_call")


def test_a_good_call_stands_beside_a_bad_one():
    calls = [call("{]", index=0), call("{}", id="c2", index=1)]
    chunks = chunks_of(through(sse(chunk("tool_calls", tool_calls=calls), DONE)))
    assert joined(chunks, "tool_calls") == [call("{}", id="c2", index=0)]


def test_a_recovered_call_gets_no_id_that_the_history_has():
    leak = "<|tool_calls_section_begin|><|tool_call_begin|>functions.weather:0"
    leak += "<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_section_end|>"

    def id_after(*messages):
        response = through(whole(content=leak), ASKED | {"messages": messages}, model="kimi_k2")
        return response.json()["choices"][0]["message"]["tool_calls"][0]["id"]

    assert id_after() == "functions.weather:0"
    assert id_after({"role": "tool", "tool_call_id": id_after()}) not in ("", id_after())


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (sse({"error": {"message": "overloaded"}}), openai.APIError),
        (b"data: {broken\n\n", json.JSONDecodeError),
        (httpx2.ReadError("reset"), openai.APIConnectionError),
    ],
)
def test_held_text_leaves_before_a_fault(fault, raised):
    stream = sdk(Body(sse(chunk(content="a <t")), fault)).chat.completions.create(
        **ASKED, stream=True
    )
    texts = []
    with pytest.raises(raised):
        texts.extend(c.choices[0].delta.content or "" for c in stream)
    assert "".join(texts) == "a <t"
