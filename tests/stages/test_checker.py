"""Refusing calls, by a function or by the tools' schemas."""

import json
import pickle
from functools import partial

import pytest

import unspool
from support import tool
from support.vocabularies import stand_in
from unspool import ArgumentsDelta, CallEnd, CallStart, Message, TokenDelta, ToolCall
from unspool.formats import format_for
from unspool.stages import check_calls, stream_values
from unspool.testing import check_chunkings, run_stage

TOOLS = [tool("rm", path="string"), tool("ls", path="string"), tool("halt")]
CALLS = [("rm", {"path": "}"}), ("ls", {"path": "a"}), ("halt", {}), ("ls", {"path": "b"})]


def only_ls(name, arguments):
    return None if name == "ls" else f"{name} is not allowed"


def written(format, calls=CALLS):
    made = [ToolCall("", name, json.dumps(arguments)) for name, arguments in calls]
    return format_for(format).write(Message(tool_calls=made), thinking=False)


@pytest.mark.parametrize("format", ["kimi_k2", "hermes", "glm", "gemma4", "llama4"])
@pytest.mark.parametrize("mode", ["incremental", "complete", "together"])
def test_a_refused_call_is_aborted_and_never_whole(format, mode):
    tokenizer = stand_in(format)
    options = {"tools": TOOLS, "thinking": False, "calls": mode, "tokenizer": tokenizer}
    stock = unspool.pipeline_for(format, **options)
    pipeline = stock | stream_values | partial(check_calls, check=only_ls)
    message = check_chunkings(pipeline, written(format), cuts=10)
    assert [json.loads(call.arguments) for call in message.tool_calls] == [
        c[1] for c in CALLS[1::2]
    ]
    assert [c.reason for c in message.aborted_calls] == ["rm is not allowed", "halt is not allowed"]

    ids = tokenizer.encode(written(format))
    with pipeline.parser() as parser:
        events = [e for i in ids for e in parser.feed(TokenDelta(None, [i]))] + parser.finish()
    starts = [event for event in events if type(event) is CallStart]
    assert [start.index for start in starts] == list(range(len(starts)))
    assert mode == "incremental" or len(starts) == 2
    for start in (start for start in starts if start.name != "ls"):
        sent = (e.text for e in events if type(e) is ArgumentsDelta and e.index == start.index)
        with pytest.raises(json.JSONDecodeError):
            json.loads("".join(sent))
    values = [(e.index, e.text) for e in events if type(e) is unspool.ValueDelta and e.text != "}"]
    assert values == [
        (s.index, t) for s, t in zip((s for s in starts if s.name == "ls"), "ab", strict=True)
    ]
    spans, before = events[-1].spans, stock.parse(ids).spans.calls
    assert (spans.calls, spans.aborted_calls) == (before[1::2], before[::2])


async def test_the_closing_brace_waits_across_frames_for_an_async_check():
    async def check(name, arguments):
        return "no" if arguments["a"] else None

    def call(text):
        return [[CallStart(0, "f")], [ArgumentsDelta(0, text)], [CallEnd(0, "f", text)]]

    stage = partial(check_calls, check=check)
    assert [e for f in await run_stage(stage, call('{"a": 0}')) for e in f] == [
        f[0] for f in call('{"a": 0}')
    ]
    refused = await run_stage(stage, call('{"a": 1}'))
    assert not any(type(event) is ArgumentsDelta for frame in refused for event in frame)


def test_with_every_call_refused_the_turn_just_stops():
    pipeline = unspool.pipeline_for("glm", thinking=False) | partial(check_calls, check=only_ls)
    assert pipeline.parse(written("glm", CALLS[:1])).finish_reason == "stop"


def test_a_check_must_give_a_reason_or_none():
    pipeline = unspool.pipeline_for("glm") | partial(check_calls, check=lambda *call: True)
    with pytest.raises(unspool.UsageError, match="not a bool"):
        pipeline.parse(written("glm"))


def validated(schema, arguments, name="f"):
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    pipeline = pickle.loads(
        pickle.dumps(unspool.pipeline_for("hermes", tools=tools, validate=True))
    )
    return [c.reason for c in pipeline.parse(written("hermes", [(name, arguments)])).aborted_calls]


@pytest.mark.parametrize(
    ("schema", "right", "wrong", "reason"),
    [
        ({"type": "integer"}, 1, "secret", "The argument x breaks its schema's type: 'integer'."),
        ({"required": ["y"]}, {"y": 1}, {}, "'y' is a required property"),
        ({"pattern": r"^\p{L}+$"}, "é", "secret1", "pattern"),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1, "minimum"),
        ({"$ref": "http://127.0.0.1:1/x.json", "maxLength": 3}, "a", "secret", "maxLength"),
    ],
)
def test_validate(schema, right, wrong, reason, monkeypatch):
    monkeypatch.setattr("urllib.request.urlopen", lambda *a, **k: pytest.fail("it fetched"))
    parameters = {"properties": {"x": schema}}
    assert validated(parameters, {"x": right}) == []
    [found] = validated(parameters, {"x": wrong})
    assert reason in found
    assert "secret" not in found


def test_validate_needs_tools_with_sound_schemas():
    with pytest.raises(unspool.RequestError, match=r"'f' at \$\.type"):
        validated({"type": "dict"}, {})
    with pytest.raises(unspool.UsageError, match="needs tools="):
        unspool.pipeline_for("hermes", validate=True)


@pytest.mark.parametrize("reason", ["stop", "length"])
def test_aborted_calls_have_spans(reason):
    tokenizer = stand_in("hermes")
    bad, cut = "<tool_call>{oops}</tool_call>", '<tool_call>{"name": "f", "arguments": {"a'
    ids = tokenizer.encode(f"So.{bad}{cut}")
    spans = unspool.pipeline_for("hermes", tokenizer=tokenizer).parse(ids, reason).spans
    assert [ids[start:end] for start, end in spans.aborted_calls] == list(
        map(tokenizer.encode, (bad, cut))
    )
