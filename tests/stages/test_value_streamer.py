"""`stream_values` shows the strings that `json.loads` would find, as they are written."""

import json
import sys

import anyio
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unspool
from support import tool
from support.strategies import FORMATS
from support.streams import gather, groups
from unspool import ArgumentsDelta, CallAborted, CallEnd, CallStart, Message, ToolCall, ValueDelta
from unspool.recordings import open_recording
from unspool.stages import stream_values
from unspool.testing import chunkings, run_stage
from unspool.wire import ChatEncoder, MessagesEncoder, ResponsesEncoder

MODES = ["incremental", "complete", "together"]
HEAD = "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>"
TAIL = "<|tool_call_end|><|tool_calls_section_end|>"


def pipeline_for(model="kimi_k2", **options):
    return unspool.pipeline_for(model, thinking=True, **options) | stream_values


def pushed(pipeline, chunks, reason="stop"):
    with pipeline.parser() as parser:
        return [*map(parser.feed, [*chunks, unspool.TokenDelta("", finish_reason=reason)])]


def alone(fragments):
    return pushed(unspool.Pipeline(stream_values), [[ArgumentsDelta(0, f)] for f in fragments])


def pieces(frames):
    return [event for frame in frames for event in frame if type(event) is ValueDelta]


def shown(frames, index=0):
    found = {}
    for event in pieces(frames):
        if event.index == index:
            found.setdefault(event.path, []).append(event.text)
    assert all(all(texts) or texts == [""] for texts in found.values())
    return {path: "".join(texts) for path, texts in found.items()}


def strings(value, path=()):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {p: s for key, item in items for p, s in strings(item, (*path, key)).items()}
    return {path: value} if isinstance(value, str) else {}


spellings = [
    *"a é🍰{}[],:u",
    "d83c",
    *[r"\\", r"\"", r"\/", r"\n", r"\t", r"\b", r"\u00e9", r"\ud83c", r"\uDF70", r"\uDBFF"],
]
quoted = st.lists(st.sampled_from(spellings), max_size=8).map(lambda parts: f'"{"".join(parts)}"')


def objects(values):
    members = st.lists(st.tuples(quoted, values), max_size=4, unique_by=lambda m: json.loads(m[0]))
    return members.map(lambda found: "{" + " ,\n".join(f"{k} : {v}" for k, v in found) + "}")


values = st.recursive(
    quoted | st.sampled_from(["-1.5e3", "true", "null"]),
    lambda inner: objects(inner) | st.lists(inner, max_size=4).map(lambda v: f"[{','.join(v)}]"),
    max_leaves=10,
)


@given(objects(values), st.integers(1, 14), st.integers(0, 999), st.sampled_from(MODES))
def test_any_arguments_at_any_chunking(arguments, longest, seed, mode):
    chunks, expected = list(groups(arguments, longest, seed)), strings(json.loads(arguments))
    assert shown(alone(chunks)) == expected
    assert shown(pushed(pipeline_for(calls=mode), [HEAD, *chunks, TAIL])) == expected


@given(st.lists(st.text('{}[]",:\\ud83c\n\ud83c', max_size=8)))
def test_broken_json_from_another_stage_is_forwarded(fragments):
    events = [event for frame in alone(fragments) for event in frame]
    assert [event.text for event in events if type(event) is ArgumentsDelta] == fragments


@pytest.mark.parametrize(
    ("fragments", "expected"),
    [
        (["a\\", "nb", '"'], [["a"], ["\nb"], []]),
        (["a\\ud83c", "\\", "udf7", "0"], [["a"], [], [], ["🍰"]]),
        (["\\ud83c", "x\\udf70", '\\ud83c"'], [[], ["\ud83cx\udf70"], ["\ud83c"]]),
        (["\\ud83c", "\\ud83c", "\\udf70"], [[], ["\ud83c"], ["🍰"]]),
        (["\\\\ud83c", "\ud83c"], [["\\ud83c"], ["\ud83c"]]),
        (["", '"', "}"], [[], [""], []]),
    ],
    ids=["escape", "pair", "halves", "half_then_pair", "no_escape", "empty"],
)
def test_text_leaves_as_soon_as_it_is_certain(fragments, expected):
    frames = alone(['{"s": "', *fragments])[1:-1]
    assert [[event.text for event in pieces([frame])] for frame in frames] == expected


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_every_format_in_every_mode(format, mode):
    first = {"s": 'say "é🍰"\n\\ now', "o": [1, {"k": "v", "e": ""}, ["w"]]}
    calls = [ToolCall("", "f", json.dumps(arguments)) for arguments in (first, {"s": ""})]
    text = format.write(Message(tool_calls=calls), thinking=True)
    pipeline = pipeline_for(format, tools=[tool("f", s="string", o="array")], calls=mode)
    for chunks in chunkings(text, cuts=0):
        frames = pushed(pipeline, chunks)
        assert (shown(frames, 0), shown(frames, 1)) == (strings(first), {("s",): ""})
        open_call = None
        for event in (event for frame in frames for event in frame):
            if type(event) in (CallStart, CallEnd):
                open_call = event.index if type(event) is CallStart else None
            assert type(event) is not ValueDelta or event.index == open_call


@pytest.mark.parametrize(
    "arguments",
    ['{"s": "a\nb"}', json.dumps('{"s": "a\\nb"}'), '{"s": "a\\nb", "\\u0073": "a\\nb"}'],
    ids=["control_character", "encoded_twice", "repeated_key"],
)
def test_a_slip_that_is_delivered(arguments):
    for chunks in chunkings(arguments):
        frames = pushed(pipeline_for(), [HEAD, *chunks, TAIL])
        assert len(gather(frames).tool_calls) == 1
        assert shown(frames) == {("s",): "a\nb"}


def test_nothing_under_a_repeated_key_is_shown_again():
    frames = alone('{"a": [{"b": "x"}], "a": [{"b": "x"}], "b": "y"}')
    assert shown(frames) == {("a", 0, "b"): "x", ("b",): "y"}


@pytest.mark.parametrize("mode", MODES)
def test_an_aborted_call_leaves_nothing_to_the_next(mode):
    second = '<|tool_call_begin|>functions.f:1<|tool_call_argument_begin|>{"t": "cd"}'
    text = HEAD + '{"s": ["ab", oops]}<|tool_call_end|>' + second + TAIL
    frames = pushed(pipeline_for(calls=mode), text)
    assert len(gather(frames).aborted_calls) == 1
    expected = [{("s", 0): "ab"}, {("t",): "cd"}] if mode == "incremental" else [{("t",): "cd"}, {}]
    assert [shown(frames, 0), shown(frames, 1)] == expected


def test_a_call_cut_inside_a_pair_shows_no_half():
    frames = pushed(pipeline_for(), [HEAD, '{"s": "ab\\ud83c\\ud'], "length")
    assert shown(frames) == {("s",): "ab"}
    assert CallAborted in map(type, frames[-1])


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_three_drivers_agree(backend):
    text, seen = HEAD + '{"s": ["a\\n", ""]}' + TAIL, []
    pipeline = pipeline_for() | unspool.map_events(lambda event: seen.append(event) or event)

    async def streamed():
        async with pipeline([*text, unspool.TokenDelta("", finish_reason="stop")]) as frames:
            return [frame async for frame in frames]

    message = pipeline.parse(text)
    assert shown([seen]) == {("s", 0): "a\n", ("s", 1): ""} == shown(pushed(pipeline, text))
    assert anyio.run(streamed, backend=backend) == [*filter(None, pushed(pipeline, text))]
    assert message == unspool.pipeline_for("kimi_k2", thinking=True).parse(text)


def test_other_events_are_forwarded_and_the_new_one_has_json():
    frame = [unspool.ContentDelta("a"), ArgumentsDelta(2, '{"k": ["v"]}'), unspool.Finish("stop")]
    [out] = anyio.run(run_stage, stream_values, [frame])
    assert out == [*frame[:2], ValueDelta(2, ("k", 0), "v"), frame[2]]
    data = msgspec.json.encode(out[2])
    assert json.loads(data) == {"type": "value_delta", "index": 2, "path": ["k", 0], "text": "v"}
    assert msgspec.json.decode(data, type=ValueDelta) == out[2]


@pytest.mark.parametrize("kind", [ChatEncoder, MessagesEncoder, ResponsesEncoder])
def test_encoders_ignore_it(kind):
    def encoded(pipeline):
        encoder = kind("m")
        frames = pushed(pipeline, [HEAD, *'{"s": "a\\ud83c"}', TAIL])
        data = b"".join(map(encoder.feed_sse, frames)) + encoder.finish_sse()
        return [len(line) for line in data.splitlines()]  # ids and times differ

    assert encoded(pipeline_for()) == encoded(unspool.pipeline_for("kimi_k2", thinking=True))


@pytest.mark.parametrize(
    "build",
    [
        lambda n: {"s": "a\n🍰" * n},
        lambda n: {"k\n" * n: "v" * n},
        lambda n: {"o": [{"k": "v"}] * n},
        lambda n: {f"{i:05}": "v" for i in range(n)},
    ],
    ids=["value", "key", "array", "object"],
)
def test_the_work_grows_as_the_arguments_do(build):
    def calls_made(arguments):
        chunks, calls = list(groups(json.dumps(arguments), 6)), []
        sys.setprofile(lambda *_: calls.append(None))
        try:
            frames = alone(chunks)
        finally:
            sys.setprofile(None)
        assert shown(frames) == strings(arguments)
        return len(calls)

    assert calls_made(build(1600)) < 9 * calls_made(build(200))


def test_a_recording_replays_to_the_same_values(tmp_path):
    async def frames_in(stream):
        return [frame async for frame in stream]

    file, deltas = tmp_path / "turn.jsonl", [HEAD, '{"s": "a\\', 'nb"}', TAIL]
    live = anyio.run(frames_in, unspool.record(pipeline_for(), deltas, file))
    recording = open_recording(file)
    again = anyio.run(frames_in, (recording.pipeline() | stream_values)(recording.deltas()))
    assert pieces(live) == pieces(again) == [ValueDelta(0, ("s",), text) for text in ("a", "\nb")]
