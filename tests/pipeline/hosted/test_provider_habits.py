"""What providers do to chat chunks. `clean_chat` and `replay` must read each habit alike."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unspool
from support.promises import check_calls
from support.streams import calls_of, gather
from unspool.wire import ChatEncoder, MessagesEncoder, ResponsesEncoder


def tool(name, *keys, required=()):
    schema = {"properties": {key: {"type": "string"} for key in keys}, "required": [*required]}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def chunk(finish=None, extra=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish, **(extra or {})}]}


def piece(arguments, name=None, id=None, index=0):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"index": index, "id": id, "function": function}])


def frames_of(stream):
    async def read():
        return [frame async for frame in stream]

    frames = asyncio.run(read())
    check_calls(frames)
    return frames


@pytest.fixture(params=["clean_chat", "replay"])
def read(request, tmp_path):
    def message(chunks, model="hermes", tools=None):
        if request.param == "clean_chat":
            return gather(frames_of(unspool.clean_chat(chunks, model, tools)))
        file = tmp_path / "chat.sse"
        file.write_text("".join(f"data: {json.dumps(one)}\n\n" for one in chunks))
        return gather(frames_of(unspool.replay(file, model, tools=tools)))

    return message


END = chunk("tool_calls")
A, B = '{"a": "1"}', '{"a": "2"}'
F1, F2, G2, F0 = ("f", {"a": "1"}), ("f", {"a": "2"}), ("g", {"a": "2"}), ("f", {})
HEAD = piece("", "f", "x")
HABITS = {
    "cumulative": ([HEAD, *(piece(A[:n]) for n in (1, 3, 7, 10))], [F1]),
    "cumulative, named": ([piece(A[:n], "f", "x") for n in (3, 7, 10, 10)], [F1]),
    "cumulative, no ids": (
        [piece(A[:3], "f"), piece(A, "f"), piece(B[:3], "f"), piece(B, "f")],
        [F1, F2],
    ),
    "nested": ([piece('{"a":', "f"), piece('{"a":1}}')], [("f", {"a": {"a": 1}})]),
    "nested, then again": (
        [piece('{"a":', "f"), piece('{"a":1}'), piece("}"), piece('{"a":{"a":1}}')],
        [("f", {"a": {"a": 1}})],
    ),
    "a word twice": (
        [piece('{"a":"', "f"), piece("ha"), piece("ha"), piece('"}')],
        [("f", {"a": "haha"})],
    ),
    "again": ([HEAD, piece(A[:4]), piece(A[4:]), piece('{"a":"1"}')], [F1]),
    "again, named": ([HEAD, piece(A[:4]), piece(A[4:]), piece(A, "f", "x")], [F1]),
    "again, with no id": ([piece(A, "f", "x"), piece(A, "f")], [F1]),
    "again, under another index": ([piece(A, "f", "x"), piece(A, "f", "x", 1)], [F1]),
    "all again": ([piece(A, "f", "x"), piece(B, "g", "y", 1)] * 2, [F1, G2]),
    "all again at index 0": ([piece(A, "f", "x"), piece(B, "g", "y")] * 2, [F1, G2]),
    "an empty last chunk": ([piece(A, "f", "x"), HEAD, HEAD], [F1]),
    "one call meant twice": ([piece(A, "f", "x"), piece(A, "f", "y")], [F1, F1]),
    "one call meant twice, no ids": ([piece(A, "f"), piece(A, "f")], [F1, F1]),
    "no arguments twice": ([HEAD, piece("", "f", "y")], [F0, F0]),
    "{} first": ([piece("{}", "f", "x"), piece(A[:4]), piece(A[4:])], [F1]),
    "{} first, named": ([piece({}, "f", "x"), piece(A, "f", "x")], [F1]),
    "{} first in both": (
        [piece("{}", "f", "x"), piece("{}", "g", "y", 1), piece(A), piece(B, index=1)],
        [F1, G2],
    ),
    "{} last": ([piece(A, "f", "x"), piece("{}")], [F1]),
    "null": ([piece("nu", "f", "x"), piece("ll")], [F0]),
    "heads at 0": ([HEAD, piece("", "g", "y"), piece(A), piece(B, index=1)], [F1, G2]),
    "heads at 0, second first": (
        [HEAD, piece("", "g", "y"), piece(B, index=1), piece(A)],
        [F1, G2],
    ),
    "all at 0": ([HEAD, piece("", "g", "y"), piece(A[:4]), piece(A[4:]), piece(B)], [F1, G2]),
    "second head at 0": ([piece(A, "f", "x"), piece("", "g", "y"), piece(B, index=1)], [F1, G2]),
    "the first has no arguments": ([HEAD, piece("", "g", "y"), piece(B)], [F0, G2]),
    "pieces with no index": ([HEAD, piece(A[:4], index=None), piece(A[4:], index=None)], [F1]),
    "a new index each time": ([HEAD, piece(A[:4], index=1), piece(A[4:], index=2)], [F1]),
    "by id": ([HEAD, piece("", "g", "y"), piece(B, id="y"), piece(A, id="x")], [F1, G2]),
    "one id": ([piece(A, "f", "x"), piece(B, "f", "x", 1)], [F1, F2]),
    "one id and index": (
        [piece(A, "f", "x"), piece(B, "f", "x"), piece(B, "g", "x")],
        [F1, F2, G2],
    ),
    "one id, heads apart": ([HEAD, piece(A), HEAD, piece(B)], [F1, F2]),
    "new ids": ([HEAD, piece(A[:4], id="y"), piece(A[4:], id="z")], [F1]),
    "new ids, named": (
        [HEAD, piece(A[:4], "f", "y"), piece(A[4:], "f", "z"), piece("", "f", "w")],
        [F1],
    ),
    "the name last": ([piece(A, id="x"), piece("", "f")], [F1]),
    "a marker in the name": ([piece(A, "f<|channel|>commentary", "x")], [F1]),
}


@pytest.mark.parametrize("habit", HABITS)
def test_calls_are_put_together(read, habit):
    chunks, calls = HABITS[habit]
    message = read([*chunks, END])
    assert (calls_of(message), message.aborted_calls) == (calls, [])
    assert len({call.id for call in message.tool_calls}) == len(calls)


values = st.recursive(
    st.sampled_from(["ha", "{}", '{"a":', None]),
    lambda inner: st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from("ab"), values), st.sets(st.integers(1, 30)), st.booleans())
def test_any_cut_of_any_arguments(arguments, cuts, cumulative):
    text = json.dumps(arguments)
    ends = [*sorted(cut for cut in cuts if cut < len(text)), len(text)]
    starts = [0] * len(ends) if cumulative else [0, *ends[:-1]]
    pieces = [piece(text[start:end]) for start, end in zip(starts, ends, strict=True)]
    message = gather(frames_of(unspool.clean_chat([HEAD, *pieces, END], "hermes")))
    assert calls_of(message) == [("f", arguments)]


@pytest.mark.parametrize(
    "chunks",
    [
        [HEAD, piece("", "g", "y"), piece(A), END],
        [piece(A, "f", "x"), piece(B), END],
        [piece('{"a":', "f", "x"), piece('{"a":1}'), chunk("length")],
        [piece("{}", "f", "x"), chunk("length")],
        [HEAD, chunk("tool_calls", {"native_finish_reason": "max_output_tokens"})],
        [piece("{}", "f<arg_key>a</arg_key><arg_value>1", "x"), END],
    ],
)
def test_a_call_with_two_readings_is_aborted(read, chunks):
    message = read(chunks, "zai-org/GLM-5", [tool("f", "a"), tool("g", "a")])
    assert message.aborted_calls
    assert not message.tool_calls


def test_the_schemas_show_whose_arguments_came(read):
    message = read([HEAD, piece("", "g", "y"), piece(A), END], tools=[tool("f", "a"), tool("g")])
    assert calls_of(message) == [F1, ("g", {})]


def test_arguments_in_the_name(read):
    name = "f<arg_key>a</arg_key><arg_value>1</arg_value>"
    message = read([piece("{}", name, "x"), END], "zai-org/GLM-5", [tool("f", "a")])
    assert (calls_of(message), message.tool_calls[0].id) == ([F1], "x")


def test_a_custom_call(read):
    def custom(id=None, **fields):
        return chunk(tool_calls=[{"index": 0, "id": id, "custom": fields}])

    chunks = [custom("x", name="patch"), custom(input='{"\n'), custom(input='{"\n')]
    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    assert calls_of(read([*chunks, END], tools=tools)) == [("patch", {"input": '{"\n{"\n'})]
    assert not read([*chunks, chunk("length")]).tool_calls


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ([chunk("eos")], "stop"),
        ([chunk("STOP")], "stop"),
        ([chunk("MAX_TOKENS")], "length"),
        ([chunk("stop", {"native_finish_reason": "max_output_tokens"})], "length"),
        ([chunk("stop", {"native_finish_reason": "completed"})], "stop"),
        ([chunk("length"), chunk("stop")], "length"),
        ([chunk("insufficient_system_resource")], "insufficient_system_resource"),
    ],
)
def test_finish_reasons(read, ending, reason):
    assert read([chunk(content="Hi."), *ending]).finish_reason == reason


COUNTS = {"prompt_tokens": 3, "completion_tokens": 4}


@pytest.mark.parametrize(
    "ending",
    [
        [chunk("stop", {"usage": COUNTS})],
        [chunk("stop") | {"x_groq": {"usage": COUNTS}}],
        [chunk("stop") | {"usage": COUNTS}, {"choices": [], "usage": {}}, {"cost": "0"}],
    ],
)
def test_usage_is_found(read, ending):
    assert read([chunk(content="Hi."), *ending]).usage == unspool.Usage(3, 4)


@pytest.mark.parametrize(
    "chunks",
    [
        [
            chunk(content="<think>ha", reasoning_content="ha"),
            chunk(content="ha", reasoning_content="ha"),
            chunk(content="</think>So."),
        ],
        [chunk(content="<think>"), chunk(content="haha</think>So.", reasoning="haha")],
        [chunk(reasoning="haha"), *(chunk(content=c) for c in "<think>\nhaha\n</think>So.")],
        [chunk(reasoning="ha"), chunk(content="<think>haha</think>So.")],
        [chunk(reasoning="ha"), chunk(reasoning="ha", content="So.")],
        [chunk(content=[{"thinking": [{"text": "haha"}]}]), chunk(content="So.")],
        [chunk(content=[{"type": "reasoning", "summary": [{"text": "haha"}]}, {"text": "So."}])],
        [{"choices": [], "prompt_filter_results": [{}]}, chunk(reasoning="haha", content="So.")],
        [chunk(reasoning="haha", content="So."), {"choices": [{"message": {"content": "So."}}]}],
    ],
)
def test_text_comes_once(read, chunks):
    message = read([*chunks, chunk("stop")])
    assert (message.reasoning, message.content) == ("haha", "So.")


def test_other_reasoning_between_tags_is_kept(read):
    content = [chunk(content=c) for c in "<think>One more.</think>So."]
    message = read([chunk(reasoning="One thing."), *content, chunk("stop")])
    assert (message.reasoning, message.content) == ("One thing.One more.", "So.")


def test_a_whole_completion_needs_no_finish_reason(read):
    message = read([{"choices": [{"finish_reason": "", "message": {"content": "Lima."}}]}])
    assert (message.content, message.finish_reason) == ("Lima.", "stop")


@pytest.mark.parametrize("encoder", [ChatEncoder, MessagesEncoder, ResponsesEncoder])
def test_a_refusal_reaches_the_client(read, encoder):
    chunks = [chunk(refusal="I cannot."), chunk("stop")]
    message, streaming = read(chunks), encoder("m")
    assert message.to_openai()["refusal"] == "I cannot."
    assert "I cannot." in json.dumps(encoder("m").response(message))
    frames = frames_of(unspool.clean_chat(chunks, "hermes"))
    assert b"I cannot." in b"".join(map(streaming.feed_sse, frames))
