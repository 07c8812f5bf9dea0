"""`clean_chat`, through public names."""

import asyncio
import json

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import StreamingResponse

import unspool
from support.promises import check_calls
from support.servers import eventually, serving
from support.strategies import FORMATS, SAMPLE, SAMPLE_TOOLS, soups
from support.streams import calls_of, codes_of, gather
from unspool import ArgumentsDelta, CallStart, ContentDelta, Message, ReasoningDelta, ToolCall

every_format = pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
LEAK = '<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion.chunk", "choices": [choice]}


def spelled(field, text):
    return [chunk(**{field: char}) for char in text]


def call(index, arguments, name=None, id=None):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"index": index, "id": id, "function": function}])


def frames_of(chunks, model="hermes", finish="stop", **options):
    async def read():
        return [f async for f in unspool.clean_chat([*chunks, chunk(finish)], model, **options)]

    frames = asyncio.run(read())
    check_calls(frames)
    return frames


def cleaned(*args, **options):
    return gather(frames_of(*args, **options))


CLEAN = [
    "Hello.",
    "\n\n  Hello. \n",
    " ",
    "\n",
    '{"name": "Alice", "age": 3}',
    ' {"answer": {"name": "x"}}\n\nAnd more.\n',
    '[{"name": "Alice"}, 2]\n',
    "[1, 2] or [see(this)]",
    "to=me, or send(to=you) to=them",
    "Write `<think>` or `<tool_call>`.",
    "So <answer>42</answer>",
    "if a <t",
    "a </",
    '{"cut": "sho',
]


@every_format
def test_a_clean_stream_stays_as_it_was(format):
    for text in CLEAN:
        whole = [chunk(reasoning=text), chunk(content=text)]
        for chunks in whole, spelled("reasoning", text) + spelled("content", text):
            assert cleaned(chunks, format, tools=SAMPLE_TOOLS) == Message(text, text, [], "stop")
        assert cleaned(whole[1:], format, "length") == Message("", text, [], "length")


def test_clean_text_is_not_delayed():
    chunks = [chunk(reasoning_content="Hm."), chunk(content="Hi"), chunk(content=" you")]
    assert frames_of(chunks, "kimi_k2")[:3] == [
        [ReasoningDelta("Hm.")],
        [unspool.ReasoningEnd(), ContentDelta("Hi")],
        [ContentDelta(" you")],
    ]


@every_format
def test_leaked_calls_are_recovered(format):
    if format.calls is None:
        return
    leak = format.write(Message(tool_calls=SAMPLE.tool_calls), thinking=False)
    leak = leak.removeprefix(format.write(Message(), thinking=False))
    message = cleaned(spelled("content", leak), format, tools=SAMPLE_TOOLS)
    assert calls_of(message) == calls_of(SAMPLE)
    assert (message.content, message.finish_reason) == ("", "tool_calls")


@pytest.mark.parametrize("field", ["content", "reasoning"])
@pytest.mark.parametrize(
    "model", ["kimi_k2", "kimi_k3", "harmony", "muse", "hermes", "qwen3_xml", "gemma4", "hy_v3"]
)
def test_a_call_that_follows_the_text_of_either_field(model, field):
    format = unspool.formats.format_for(model)
    leak = format.in_dialect(format.dialects and format.dialects.default).calls.write(
        SAMPLE.tool_calls[:1]
    )
    message = cleaned(spelled(field, "Hm." + leak), model, tools=SAMPLE_TOOLS)
    assert calls_of(message) == calls_of(SAMPLE)[:1]
    assert getattr(message, field) == message.reasoning + message.content == "Hm."


@pytest.mark.parametrize(
    ("model", "chunks"),
    [
        ("kimi_k2", [chunk(content="<think>Hm.</think>Hi.")]),
        ("hermes", [chunk(content="\n<think>\nHm.\n</think>\n\nHi.")]),
        ("hermes", [chunk(reasoning="Hm."), chunk(content="</think>\n\nHi.")]),
        ("deepseek-r1", [chunk(reasoning="<think>Hm.</think>Hi.")]),
        (
            "harmony",
            [
                chunk(content="<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"),
                chunk(content="<|channel|>final<|message|>Hi.<|return|>"),
            ],
        ),
        (
            "hermes",
            [
                chunk(
                    reasoning="Hm.",
                    reasoning_content="Hm.",
                    reasoning_details=[{"text": "Hm."}],
                    content="Hi.",
                )
            ],
        ),
        (
            "llama3",
            [chunk(reasoning_details=[{"summary": "Hm."}, {"data": "x"}]), chunk(content="Hi.")],
        ),
        ("hermes", [chunk(content=[{"thinking": [{"text": "Hm."}]}, {"text": "Hi."}])]),
    ],
)
def test_reasoning_is_found_wherever_it_is(model, chunks):
    assert cleaned(chunks, model) == Message("Hm.", "Hi.", [], "stop")


def test_a_lone_closing_tag():
    chunks = spelled("content", "Hm.</think>Hi.")
    message = cleaned(chunks, "kimi_k2")
    assert (message.content, codes_of(message)) == ("Hm.Hi.", ["misplaced_marker"])
    expected = Message("Hm.", "Hi.", [], "stop")
    assert cleaned(chunks, "kimi_k2", starts_in_reasoning=True) == expected
    parsed = [chunk(reasoning="Hm."), chunk(content="Hi.")]
    assert cleaned(parsed, "kimi_k2", starts_in_reasoning=True) == expected


def test_given_calls_stream_after_the_text_before_them():
    frames = frames_of([chunk(content="Ok\n"), call(3, '{"a"', "f", "x"), call(3, ": 1}")])
    assert frames[:3] == [
        [ContentDelta("Ok")],
        [ContentDelta("\n"), CallStart(0, "f", "x"), ArgumentsDelta(0, '{"a"')],
        [ArgumentsDelta(0, ": 1")],
    ]


@pytest.mark.parametrize(
    "chunks",
    [
        [
            call(1, "", "f", "x"),
            call(5, "", "go", "y"),
            call(5, "{"),
            call(1, '{"a":1}'),
            call(5, "}"),
        ],
        [call(0, '{"a":1}', "f", "x"), call(0, "", "go", "y")],
        [call(None, '{"a"', "f", "x"), call(None, ":1}", "f", "x"), call(None, {}, "go", "y")],
        [call(0, '{"a":1}', "f", "x"), call(1, None, "g", "y"), call(1, "{}", "o")],
    ],
)
def test_the_habits_of_providers(chunks):
    calls = [ToolCall("x", "f", '{"a":1}'), ToolCall("y", "go", "{}")]
    assert cleaned(chunks, finish="tool_calls") == Message("", "", calls, "tool_calls")


@pytest.mark.parametrize(
    ("arguments", "finish", "code"),
    [
        ('{"a": "b', "length", "cut_call"),
        ("", "length", "cut_call"),
        ('{"a": 1', "tool_calls", "cut_call"),
        ("{'a': 1}", "tool_calls", "invalid_json"),
        ("[1]", "tool_calls", "invalid_json"),
        ('{"a": 1}}', "tool_calls", "invalid_json"),
        ('{"a": 1, "a": 2}', "tool_calls", "repeated_argument"),
    ],
)
def test_a_bad_given_call_is_aborted(arguments, finish, code):
    message = cleaned([call(0, "", "f", "x"), *(call(0, c) for c in arguments)], finish=finish)
    assert message.aborted_calls == [unspool.CallAborted(0, "f", code, arguments, "x")]
    assert (message.tool_calls, message.finish_reason) == ([], finish.replace("tool_calls", "stop"))


def test_a_call_both_leaked_and_given_comes_once_with_the_providers_id():
    leak, own = chunk(content=LEAK), call(0, '{"a":1}', "f", "x")
    for chunks in [leak, own], [own, leak]:
        assert cleaned(chunks).tool_calls == [ToolCall("x", "f", '{"a":1}')]
    assert len(cleaned([leak, leak, own]).tool_calls) == 2
    assert calls_of(cleaned([leak, call(0, "{}", "g", "x")])) == [("f", {"a": 1}), ("g", {})]
    assert calls_of(cleaned([leak, call(0, '{"a', "f", "x")])) == [("f", {"a": 1})]


@pytest.mark.parametrize(
    ("last", "error", "words"),
    [
        ({"error": {"message": "overloaded"}}, unspool.SourceError, "overloaded"),
        ({"object": "error", "message": "overloaded"}, unspool.SourceError, "overloaded"),
        (chunk("error"), unspool.SourceError, "error"),
        (chunk(), unspool.SourceError, "without a finish reason"),
        (chunk(content=3), unspool.SourceError, "content"),
        ({"choices": [{"index": 1, "delta": {}}]}, unspool.UsageError, "n=1"),
        ({"choices": [{"text": "a"}]}, unspool.UsageError, "text completion"),
        ("data: {}", unspool.UnspoolError, "str"),
    ],
)
def test_a_broken_stream_aborts_its_call_and_raises(last, error, words):
    events = []

    async def read():
        async for frame in unspool.clean_chat([call(0, "{", "f"), last], "hermes"):
            events.extend(frame)

    with pytest.raises(error, match=words):
        asyncio.run(read())
    assert [type(event) for event in events[:3]] == [CallStart, ArgumentsDelta, unspool.CallAborted]


@given(st.data(), st.sampled_from(FORMATS), st.sampled_from(["stop", "length"]))
def test_chunking_changes_nothing(data, format, finish):
    def text():
        return "".join(piece or "word" for piece in data.draw(soups(format)))

    def outcome(cut):
        chunks = [
            *(chunk(reasoning=piece) for piece in cut(reasoning)),
            *(chunk(content=piece) for piece in cut(content)),
            call(0, "", "f", "x"),
            *(call(0, piece) for piece in cut(arguments)),
        ]
        m = cleaned(chunks, format, finish, tools=SAMPLE_TOOLS)
        calls = [(call.name, call.arguments) for call in m.tool_calls]
        aborted = [(call.code, call.raw) for call in m.aborted_calls]
        return m.reasoning, m.content, calls, aborted, m.diagnostics, m.finish_reason

    reasoning, content, size = text(), text(), data.draw(st.integers(1, 7))
    pieces = st.sampled_from([" ", "{", '"a"', ":", '"\n"', "1", "}", '{"a":1}', '"{}"'])
    arguments = "".join(data.draw(st.lists(pieces, max_size=6)))
    in_pieces = outcome(lambda t: [t[at : at + size] for at in range(0, len(t), size)])
    assert in_pieces == outcome(lambda t: [t])


class Endpoint:
    """Streams its chunks, and with `stall` then waits for the client to leave."""

    def __init__(self, chunks, stall=False):
        self.chunks, self.stall, self.ended = chunks, stall, False

    async def __call__(self, scope, receive, send):
        await StreamingResponse(self._lines(), media_type="text/event-stream")(scope, receive, send)
        self.ended = True

    async def _lines(self):
        for item in self.chunks:
            yield f"data: {json.dumps(item)}\n\n"
        if self.stall:
            await asyncio.Event().wait()
        yield "data: [DONE]\n\n"


REQUEST = {"model": "m", "messages": [], "stream": True}
ENTRY = {"token": "a", "logprob": -1.0, "bytes": None, "top_logprobs": []}
USAGE = {
    "prompt_tokens": 5,
    "completion_tokens": 9,
    "completion_tokens_details": {"reasoning_tokens": 2},
}


def client_of(kind, url):
    http = openai.DefaultHttpxClient if kind is openai.OpenAI else openai.DefaultAsyncHttpxClient
    return kind(base_url=url, api_key="dummy", http_client=http(trust_env=False))


def test_the_async_sdk():
    first = chunk(reasoning_content="Hm.")
    first["choices"][0]["logprobs"] = {"content": [ENTRY]}
    chunks = [first, *spelled("content", "Ok." + LEAK), call(0, "{}", "g", "x"), chunk("stop")]

    async def read():
        endpoint = Endpoint([*chunks, {"choices": [], "usage": USAGE}])
        async with serving(endpoint) as url, client_of(openai.AsyncOpenAI, url) as client:
            stream = await client.chat.completions.create(**REQUEST)
            return [frame async for frame in unspool.clean_chat(stream, "Qwen/Qwen3-8B")]

    frames = asyncio.run(read())
    message = gather(frames)
    assert frames[0] == [unspool.Logprobs([ENTRY]), ReasoningDelta("Hm.")]
    assert (message.content, calls_of(message)) == ("Ok.", [("f", {"a": 1}), ("g", {})])
    assert (message.finish_reason, message.usage) == ("tool_calls", unspool.Usage(5, 9, 2))


@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
def test_closing_closes_the_sdks_stream(kind, started):
    async def leave(stream):
        async with unspool.clean_chat(stream, "kimi_k2") as frames:
            assert not started or await anext(frames) == [ContentDelta("Hi")]
        assert stream.response.is_closed

    def leave_sync(url):
        with client_of(kind, url) as client:
            asyncio.run(leave(client.chat.completions.create(**REQUEST)))

    async def main():
        endpoint = Endpoint([chunk(content="Hi")], stall=True)
        async with serving(endpoint) as url:
            if kind is openai.OpenAI:
                await asyncio.to_thread(leave_sync, url)
            else:
                async with client_of(kind, url) as client:
                    await leave(await client.chat.completions.create(**REQUEST))
            await eventually(lambda: endpoint.ended)

    asyncio.run(main())


def test_a_whole_completion():
    own = [
        {"id": id, "type": "function", "function": {"name": "g", "arguments": "{}"}} for id in "xy"
    ]
    said = {"role": "assistant", "content": "<think>Hm.</think>" + LEAK, "tool_calls": own}
    whole = {"choices": [{"index": 0, "message": said, "finish_reason": "stop"}], "usage": USAGE}
    for completion in whole, openai.types.chat.ChatCompletion.construct(**whole):
        message = asyncio.run(unspool.collect(unspool.clean_chat(completion, "hermes")))
        assert calls_of(message) == [("f", {"a": 1}), ("g", {}), ("g", {})]
        assert (message.reasoning, message.usage) == ("Hm.", unspool.Usage(5, 9, 2))
