"""`stream_values` shows the strings that `json.loads` would find, as they are written."""

import json
import sys
import tracemalloc
from functools import partial

import anyio
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unspool
from support import tool
from support.strategies import FORMATS
from support.streams import gather, groups
from unspool import (
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    ContentDelta,
    Message,
    ToolCall,
    ValueBuilder,
    ValueDelta,
    ValueSet,
)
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


def objects(values, keys=quoted, unique_by=lambda member: json.loads(member[0])):
    members = st.lists(st.tuples(keys, values), max_size=4, unique_by=unique_by)
    return members.map(lambda found: "{" + " ,\n".join(f"{k} : {v}" for k, v in found) + "}")


values = st.recursive(
    quoted | st.sampled_from(["-1.5e3", "120", "0", "true", "false", "null"]),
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
    added = [ValueSet(2, (), {}), ValueSet(2, ("k",), []), ValueDelta(2, ("k", 0), "v")]
    assert out == [*frame[:2], *added, frame[2]]
    assert msgspec.json.decode(msgspec.json.encode(out[3]), type=ValueSet) == out[3]
    data = msgspec.json.encode(out[4])
    assert json.loads(data) == {"type": "value_delta", "index": 2, "path": ["k", 0], "text": "v"}
    assert msgspec.json.decode(data, type=ValueDelta) == out[4]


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


def built(frames):
    builder = ValueBuilder()
    for frame in frames:
        builder.add(frame)
    return builder


def answered(chunks, reason="stop"):
    return pushed(unspool.pipeline_for("kimi_k2", thinking=False) | stream_values, chunks, reason)


def added(frames):
    kinds = ValueDelta, ValueSet, unspool.AnswerDelta
    return [event for frame in frames for event in frame if isinstance(event, kinds)]


repeating = st.recursive(
    values, lambda inner: objects(inner, st.sampled_from(['"a"', '"b"']), None), max_leaves=4
)


@given(repeating, st.integers(1, 14), st.integers(0, 999))
def test_the_object_ends_as_json_loads_has_it(text, longest, seed):
    frames = answered(groups(f" {text}", longest, seed))
    assert repr(built(frames).answer) == repr(json.loads(text))
    assert added(frames)
    assert not pieces(frames)
    arguments = f'{{"v": {text}}}'
    frames = pushed(pipeline_for(), [HEAD, *groups(arguments, longest, seed), TAIL])
    assert repr(built(frames).arguments(0)) == repr(json.loads(arguments))


@pytest.mark.parametrize(
    ("text", "reason", "expected"),
    [
        ('{"a": 1, "b": 12', "length", {"a": 1}),
        ('{"a": 1, "b": 12', "stop", {"a": 1}),
        ('{"a": [1.5e', "length", {"a": []}),
        ("12", "length", None),
        ("12", "stop", 12),
    ],
)
def test_a_cut_number_is_never_shown(text, reason, expected):
    assert built(answered(text, reason)).answer == expected


@pytest.mark.parametrize(
    "text",
    [
        "Hello {}",
        "[1] says so.",
        "[1, 2]" + " " * 40 + "are the sources.",
        "[the page with a very long title, which goes on](a.md)",
        '"A quotation that is longer than any telling length," she said.',
        "{name} is a placeholder.",
        "3 apples",
        "true, but",
        "- a list",
        '```json\n{"a": 1}\n```',
    ],
)
def test_prose_gives_no_events(text):
    for chunks in chunkings(text):
        assert added(answered(chunks)) == []


def test_an_array_streams_before_it_ends():
    assert built(answered(str([*range(20)])[:-1], "length")).answer == [*range(19)]
    assert built(answered('["' + "a" * 40, "length")).answer == ["a" * 40]


@given(st.lists(st.text('{}[]",:\\ u1te-', max_size=8)))
def test_any_content_can_be_built(fragments):
    built(pushed(unspool.Pipeline(stream_values), [[ContentDelta(f)] for f in fragments]))


def test_building_changes_no_event():
    frames = alone('{"a": [1]}')
    built(frames)
    assert [event.value for event in added(frames)] == [{}, [], 1]


def test_a_refused_call_leaves_no_arguments():
    checked = pipeline_for() | partial(unspool.stages.check_calls, check=lambda name, given: "No.")
    assert built(pushed(checked, [HEAD, *'{"a": 1, "b": 2}', TAIL])).arguments(0) == {}


@pytest.mark.skipif(sys.gettrace() is not None, reason="a tracer makes Python copy the string")
def test_a_growing_string_is_not_copied():
    builder, piece = built([[ValueSet(0, (), {})]]), [ValueDelta(0, ("s",), "a" * 1000)]
    tracemalloc.start()
    try:
        for count in range(1, 501):
            builder.add(piece)
            assert len(builder.arguments(0)["s"]) == count * 1000
        now, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * now
