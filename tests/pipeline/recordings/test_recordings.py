import asyncio
import io
import json
import pickle
import time
from functools import partial

import pytest

import unspool
from support import DATA
from support.strategies import FORMATS, SAMPLE, SAMPLE_TOOLS
from support.streams import calls_of, codes_of, deliveries
from support.vocabularies import encode, stand_in
from unspool import Code, Pipeline, SourceError, collect, record, replay
from unspool.formats import HeaderJson, Pattern, format_for, think_tags
from unspool.recordings import UnreadableFile, open_recording
from unspool.stages import assign_ids, drain_calls, route_channels, scan, split_reasoning

K2 = unspool.pipeline_for("kimi_k2")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stream.jsonl"


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
async def test_a_recording_replays_to_the_same_frames_with_no_tokenizer(format, path):
    tokenizer = stand_in(format)
    look_alike = {"ordinary": "東\u2028" + min(format.table.tokens)}
    ids = encode(tokenizer, [look_alike, format.write(SAMPLE, thinking=True)])
    pipeline = unspool.pipeline_for(
        format, tools=SAMPLE_TOOLS, thinking=True, tokenizer=tokenizer, calls="complete"
    )
    for deltas in deliveries(tokenizer, ids):
        path.unlink(missing_ok=True)
        live = [frame async for frame in record(pipeline, deltas, path)]
        assert [frame async for frame in replay(path, format)] == live


HERMES = unspool.pipeline_for("hermes", tools=SAMPLE_TOOLS[:1])
SCAN, _, _, DRAIN, ASSIGN = HERMES.stages
FORBIDDING = unspool.pipeline_for("hermes", tool_choice="none").stages[3]
ROWS = {
    "taken apart": Pipeline(*HERMES.stages, origin=HERMES.origin),
    "by hand": Pipeline(
        SCAN, split_reasoning, route_channels, DRAIN, assign_ids, origin=HERMES.origin
    ),
    "pickled": pickle.loads(pickle.dumps(Pipeline(*HERMES.stages, origin=HERMES.origin))),
    "another mode": HERMES.replace(drain_calls, partial(DRAIN, mode="together")),
    "all wrapped": Pipeline(*map(partial, HERMES.stages), origin=HERMES.origin),
    "own ids": HERMES.replace(assign_ids, partial(assign_ids, new_id=lambda: "mine")),
    "own ids on a stock stage": HERMES.replace(assign_ids, partial(ASSIGN, new_id=lambda: "mine")),
}


@pytest.mark.parametrize("row", ROWS)
async def test_any_row_of_stock_stages_replays_to_the_same_frames(row, path):
    deltas = list(format_for("hermes").write(SAMPLE))
    live = [frame async for frame in record(ROWS[row], deltas, path)]
    assert [frame async for frame in replay(path)] == live


def test_stages_of_two_setups_are_not_recorded_as_one(path):
    for mixed in (HERMES.replace(drain_calls, FORBIDDING), HERMES.replace(scan, K2.stages[0])):
        with pytest.raises(unspool.UsageError, match="from one settings_for"):
            record(mixed, [], path)


async def test_only_the_ids_that_were_made_up_are_recorded(path):
    """Even one that happens to be the id that it replaces."""
    pipeline = K2.replace(assign_ids, partial(assign_ids, new_id=iter(["f:0", "b"]).__next__))
    deltas = ["</think>", "<|tool_call_begin|>f:0<|tool_call_end|>" * 3]
    live = await collect(record(pipeline, deltas, path))
    assert open_recording(path).call_ids == ["f:0", "b"]
    assert await collect(replay(path)) == live


@pytest.mark.parametrize("stages", [(split_reasoning,), (scan,), HERMES.stages[1:]])
def test_a_row_with_no_stock_scanner_cannot_be_recorded(stages, path):
    with pytest.raises(unspool.UsageError, match="pipeline_for"):
        record(Pipeline(*stages), [], path)


@pytest.mark.parametrize(
    "choice",
    [
        "required",
        "none",
        {"type": "function", "function": {"name": "f"}},
        {
            "type": "allowed_tools",
            "allowed_tools": {
                "mode": "required",
                "tools": [{"type": "function", "function": {"name": "g"}}],
            },
        },
    ],
)
async def test_a_prepared_turn_is_recorded_with_its_requests_choice(choice, path):
    body = {"messages": [{"role": "user"}], "tools": SAMPLE_TOOLS, "tool_choice": choice}
    pipeline = unspool.prepare(body, "moonshotai/Kimi-K3").pipeline
    live = await collect(record(pipeline, [format_for("kimi_k3").write(SAMPLE)], path))
    saved = open_recording(path).setup
    assert (saved.model, saved.tools) == ("moonshotai/Kimi-K3", SAMPLE_TOOLS)
    assert saved.tool_choice == choice
    assert await collect(replay(path)) == live


async def test_version_1_keeps_opening():
    message = await collect(replay(DATA / "recording_v1.jsonl"))
    assert (message.reasoning, message.content) == ("Is </think> 東?", "On it.")
    assert calls_of(message) == calls_of(SAMPLE)
    assert [call.id for call in message.tool_calls] == ["call_0", "call_1"]
    assert (message.usage.prompt_tokens, message.diagnostics) == (12, [])


async def test_a_lone_surrogate_is_kept(path):
    await collect(record(K2, ["a\ud800"], path, response_id="r1"))
    assert (await collect(replay(path))).reasoning == "a\ud800"
    assert open_recording(path).id == "r1"


async def test_a_consumer_that_left(path):
    async with record(K2, ["a", "b"], path) as frames:
        await anext(frames)
    message = await collect(replay(path))
    assert open_recording(path).ending == "consumer_left"
    assert (message.reasoning, message.finish_reason) == ("a", "abort")


async def test_a_source_that_failed_fails_again(path):
    async def source():
        yield "a"
        raise OSError("reset")

    with pytest.raises(OSError, match="reset"):
        await collect(record(K2, source(), path))
    with pytest.raises(SourceError, match="OSError: reset"):
        await collect(replay(path))


async def test_a_crash_at_any_byte_replays_up_to_the_cut_and_says_so(path):
    await collect(record(K2, ["東", "京", "!"], path))
    data = path.read_bytes()
    seen = set()
    for end in range(data.index(b"\n"), len(data) - 1):
        path.write_bytes(data[:end])
        message = await collect(replay(path))
        assert Code.INCOMPLETE_RECORDING in codes_of(message)
        seen.add(message.reasoning)
    assert seen == {"", "東", "東京", "東京!"}


async def test_the_recorded_pace(path):
    async def source():
        await asyncio.sleep(0.05)
        yield "a"

    await collect(record(K2, source(), path))
    began = time.monotonic()
    await collect(replay(path, pace=True))
    assert time.monotonic() - began > 0.04


@pytest.mark.parametrize("name", ["kimi_k2", "never_registered"])
async def test_a_format_that_is_not_built_in_replays_from_its_declaration(name, path):
    variant = format_for("kimi_k2").replace(name=name, channels=think_tags("<r>", "</r>"))
    shipped = pickle.loads(pickle.dumps(unspool.pipeline_for(variant)))
    await collect(record(shipped, ["a</r>b"], path))
    assert (await collect(replay(path))).content == "b"
    assert (await collect(replay(path, "kimi_k2"))).reasoning == "a</r>b"


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
async def test_every_formats_declaration_replays_to_the_same_frames(format, path):
    own, tokenizer = format.replace(name="own"), stand_in(format)
    pipeline = unspool.pipeline_for(own, tools=SAMPLE_TOOLS, thinking=True, tokenizer=tokenizer)
    ids = tokenizer.encode(own.write(SAMPLE, thinking=True))
    live = [frame async for frame in record(pipeline, [unspool.TokenDelta(None, ids)], path)]
    assert [frame async for frame in replay(path)] == live


async def test_a_built_in_format_is_stored_by_name(path):
    await collect(record(K2, ["a"], path))
    assert open_recording(path).setup.declaration is None


@pytest.mark.parametrize(("name", "cause"), [("kimi_k2", "variant"), ("own", "no format is known")])
async def test_a_format_that_holds_code_must_be_given_again(name, cause, path):
    class Own(Pattern):
        pass

    calls = HeaderJson(call=("<c>", "</c>"), arguments="=", header=Own("x{name}"))
    variant = format_for("kimi_k2").replace(name=name, calls=calls)
    live = await collect(record(unspool.pipeline_for(variant), ["</think><c>xf={}</c>"], path))
    assert calls_of(live) == [("f", {})]
    with pytest.raises(unspool.UsageError, match=cause):
        replay(path)
    assert await collect(replay(path, variant)) == live


async def test_a_recording_with_a_declaration_keeps_opening():
    message = await collect(replay(DATA / "recording_v1_declared.jsonl"))
    assert (message.reasoning, message.channels) == ("Look it up.", {"sources": "atlas"})
    assert message.tool_calls == [unspool.ToolCall("call_0", "find", '{"q": "Oslo"}')]


def test_a_declaration_that_cannot_be_read_is_named_and_can_be_overridden(path):
    text = (DATA / "recording_v1_declared.jsonl").read_text()
    path.write_text(text.replace("HeaderJson", "Hologram"))
    with pytest.raises(SourceError, match=r"format cannot be read: .*Hologram"):
        replay(path)
    assert open_recording(path).pipeline("hermes").parse("a</think>b").content == "b"


async def test_a_failing_disk_does_not_end_the_stream():
    class Full(io.StringIO):
        def write(self, text):
            raise OSError("no space left")

    assert (await collect(record(K2, ["a"], Full()))).reasoning == "a"


async def test_options_override_the_header(path):
    await collect(record(K2, ["a"], path))
    assert (await collect(replay(path, thinking=False))).content == "a"


@pytest.mark.parametrize(
    ("line", "damage", "cause"),
    [
        (0, lambda text: text.replace('"version": 1', '"version": 99'), "line 1: .*version 99"),
        (0, lambda text: "", "line 2: .*header"),
        (1, lambda text: text[:-5], "line 2: it is not JSON"),
        (1, lambda text: text.replace('"a"', "3"), r"line 2: Expected `str \| null`.*text"),
    ],
)
async def test_damage_is_named_with_its_line(path, line, damage, cause):
    await collect(record(K2, ["a", "b"], path))
    lines = path.read_text().splitlines()
    lines[line] = damage(lines[line])
    path.write_text("\n".join(lines))
    with pytest.raises(UnreadableFile, match=cause):
        open_recording(path)


CAPTURE = (DATA / "llama_server.sse").read_text()
HEADERS = "HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\r\ncontent-type: text/event-stream\r\n\r\n"


@pytest.mark.parametrize(
    "data",
    [
        CAPTURE.encode("utf-8-sig"),
        CAPTURE.replace("\n", "\r\n").encode("utf-16"),
        CAPTURE.encode("utf-16-be"),
        CAPTURE.replace("\n", "\r").encode(),
        CAPTURE.replace("\n\n", "\n").replace("data: ", "data:").encode(),
        (HEADERS + ": ping\n\nevent: message\n" + CAPTURE).encode(),
        CAPTURE.replace('"index":0,', '\ndata: "index":0,').encode(),
    ],
    ids=["bom", "utf-16", "utf-16-no-bom", "cr", "squeezed", "curl-i", "multi-line"],
)
async def test_a_capture_as_people_save_it(path, data):
    path.write_bytes(data)
    message = await collect(replay(path, "kimi_k2"))
    assert calls_of(message) == [("get_weather", {"city": "Paris"})]
    assert (message.reasoning, message.usage.prompt_tokens) == ("I need the weather.", 16)


def events(*chunks):
    return "".join(f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n" for chunk in chunks)


def choice(**fields):
    return {"choices": [fields]}


@pytest.mark.parametrize(
    "text",
    [
        events(
            choice(text="a\u2028", token_ids=[1]),
            choice(text="b", finish_reason="length"),
            {"choices": []},
        ),
        events(
            {"content": "a\u2028b", "tokens": [1]},
            {"content": "", "stop": True, "stop_type": "limit"},
        ),
        events(
            {"text": "a\u2028", "output_ids": [1], "meta_info": {"completion_tokens": 1}},
            {
                "text": "a\u2028b",
                "output_ids": [1, 2],
                "meta_info": {"completion_tokens": 2, "finish_reason": {"type": "length"}},
            },
        ),
        events(choice(delta={"content": "a\u2028b"}, finish_reason="length")),
        json.dumps(choice(text="a\u2028b", finish_reason="length"), indent=2),
    ],
    ids=["vllm", "llama", "sglang", "chat", "unstreamed"],
)
async def test_each_engines_shape(path, text):
    path.write_text(text, encoding="utf-8")
    message = await collect(replay(path, "kimi_k2"))
    assert (message.reasoning, message.finish_reason) == ("a\u2028b", "length")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CAPTURE[:700], "without a finish reason"),
        (events(choice(text="a"), {"error": {"message": "out of memory"}}), "out of memory"),
        (events(choice(text="a")) + "data: {oops\n\n" + CAPTURE, "line 3: its data is not JSON"),
        (events(choice(text="a", index=1)), "n > 1"),
        ('HTTP/1.1 400 Bad\n\n{"error": {"message": "too long"}}', "status 400: too long"),
        ("$ curl\n" + CAPTURE, "line 2: a capture"),
        ("a\n\udce9 and more", "line 2: it is not valid UTF-8"),
        ("", "empty"),
        ('{"error": {"message": "no such model"}}', "no such model"),
    ],
    ids=range(9),
)
async def test_a_bad_capture_is_an_error(path, text, cause):
    path.write_bytes(text.encode(errors="surrogateescape"))
    with pytest.raises(SourceError, match=cause):
        await collect(replay(path, "kimi_k2"))


@pytest.mark.parametrize("text", ["data: a\nb", '{"a": 1}\n', ": a\n\nid: b"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_plain_text(path, text, ending):
    path.write_bytes((text + "\n").replace("\n", ending).encode("utf-8-sig"))
    assert (await collect(replay(path, "kimi_k2"))).content == text
