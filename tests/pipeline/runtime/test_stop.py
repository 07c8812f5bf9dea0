"""A stage ends a turn."""

import io
import json

import anyio
import pytest

import unspool
from support import tool
from support.vocabularies import stand_in
from unspool import (
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    ContentDelta,
    Finish,
    ReasoningDelta,
    Stop,
    TokenDelta,
)
from unspool.stages import drain_calls, scan
from unspool.wire import ChatEncoder, MessagesEncoder, ResponsesEncoder

TOKENIZER = stand_in("kimi_k2")
CALLS = [unspool.ToolCall("", "f", '{"a": "x y z"}')] * 2
TEXT = unspool.formats.format_for("kimi_k2").write(unspool.Message("Hm.", "So.", CALLS))
IDS = TOKENIZER.encode(TEXT)
DELTAS = [TokenDelta(None, [token]) for token in IDS]
WHOLE = [TokenDelta(None, IDS, "stop")]


def stock(**options):
    return unspool.pipeline_for("kimi_k2", tools=[tool("f")], tokenizer=TOKENIZER, **options)


def stopping(kind, nth=1, stop=Stop(), returns=True):  # noqa: B008
    """Stops in place of the nth event of a kind."""

    async def stage(frames):
        seen = 0
        async for frame in frames:
            out = []
            for event in frame:
                seen += isinstance(event, kind)
                out.append(stop if isinstance(event, kind) and seen == nth else event)
            yield out
            if returns and stop in out:
                return

    return stage


def events_of(pipeline, deltas=DELTAS):
    with pipeline.parser() as parser:
        return [event for delta in deltas for event in parser.feed(delta)] + parser.finish()


def message_of(events):
    builder = unspool.MessageBuilder()
    builder.add(events)
    return builder.message()


@pytest.mark.parametrize("deltas", [DELTAS, WHOLE])
@pytest.mark.parametrize("returns", [True, False])
def test_an_open_call_is_aborted_and_usage_and_spans_are_kept(deltas, returns):
    events = events_of(stock() | stopping(CallEnd, 2, returns=returns), deltas)
    message, full = message_of(events), stock().parse(IDS)
    assert (len(message.tool_calls), message.finish_reason) == (1, "tool_calls")
    assert [(call.index, call.code) for call in message.aborted_calls] == [(1, "cut_call")]
    assert message.spans.calls + message.spans.aborted_calls == full.spans.calls
    assert message.usage.completion_tokens >= len(IDS) - 1
    with pytest.raises(json.JSONDecodeError):
        json.loads("".join(e.text for e in events if type(e) is ArgumentsDelta and e.index == 1))
    assert [type(event) for event in events if type(event) in (Stop, Finish)] == [Finish]


def test_it_is_as_if_the_engine_had_stopped():
    events = events_of(stock() | stopping(unspool.ReasoningEnd, stop=Stop("length")))
    assert [type(event) for event in events[-2:]] == [unspool.ReasoningEnd, Finish]
    count = events[-1].usage.completion_tokens
    assert message_of(events) == stock().parse(IDS[:count], "length")


@pytest.mark.parametrize("mode", ["complete", "together"])
def test_a_call_that_was_not_yet_announced_is_reported(mode):
    async def after_all(frames):
        async for frame in frames:
            yield [Stop()] if ContentDelta("So.") in frame else frame

    cut = IDS[: IDS.index(TOKENIZER.encode("<|tool_call_end|>")[0])]
    message = message_of(events_of(stock(calls=mode) | after_all, [TokenDelta(None, cut)]))
    assert [(call.index, call.name) for call in message.aborted_calls] == [(None, "f")]


@pytest.mark.parametrize(("before", "kind"), [(scan, TokenDelta), (drain_calls, ContentDelta)])
def test_a_stage_anywhere_can_stop(before, kind):
    stage = stopping(kind, 2, Stop("content_filter"))
    message = message_of(events_of(stock().insert(stage, before=before)))
    assert (message.finish_reason, message.tool_calls) == ("content_filter", [])
    assert 0 < message.usage.completion_tokens < 10


def test_later_stages_see_the_end():
    seen = []
    events_of(
        stock() | stopping(ArgumentsDelta) | unspool.map_events(lambda e: seen.append(e) or e)
    )
    assert [type(e) for e in seen[-4:]] == [CallStart, CallAborted, unspool.Diagnostic, Finish]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_source_is_closed_before_the_last_frame_arrives(backend):
    class Endless:
        closed = 0

        def __aiter__(self):
            return self

        async def __anext__(self):
            assert not self.closed
            return "word "

        async def aclose(self):
            self.closed += 1

    async def run():
        source = Endless()
        pipeline = unspool.pipeline_for("kimi_k2") | stopping(ReasoningDelta, 3)
        return [source.closed async for _ in pipeline(source)], source.closed

    assert anyio.run(run, backend=backend) == ([0, 0, 1], 1)


@pytest.mark.parametrize("encoder", [ChatEncoder, MessagesEncoder, ResponsesEncoder])
@pytest.mark.parametrize("kind", [ReasoningDelta, ContentDelta, ArgumentsDelta])
def test_encoders_end_normally(encoder, kind):
    made = encoder("m")
    sent = made.feed(events_of(stock() | stopping(kind, 2))) + made.finish()
    assert not any("error" in event or "failed" in event.get("type", "") for event in sent)


@pytest.mark.parametrize("deltas", [DELTAS, WHOLE])
async def test_a_recording_replays_to_the_same_end(deltas, tmp_path):
    stage, file = stopping(ContentDelta, stop=Stop(stop="So")), io.StringIO()
    live = await unspool.collect(unspool.record(stock() | stage, deltas, file))
    (tmp_path / "r.jsonl").write_text(file.getvalue())
    again = await unspool.collect(unspool.replay(tmp_path / "r.jsonl"))
    assert (again.finish_reason, again.stop, again.usage) == ("stop", "So", live.usage)
    assert {diagnostic.code for diagnostic in again.diagnostics} <= {"cut_call"}


@pytest.mark.parametrize("deltas", [DELTAS, WHOLE])
@pytest.mark.parametrize(("kind", "nth"), [(CallStart, 1), (ArgumentsDelta, 2), (CallEnd, 2)])
async def test_a_replay_revives_no_call(deltas, kind, nth, tmp_path):
    file = tmp_path / "r.jsonl"
    live = await unspool.collect(unspool.record(stock() | stopping(kind, nth), deltas, file))
    again = await unspool.collect(unspool.replay(file))
    assert (again.finish_reason, again.tool_calls) == (live.finish_reason, live.tool_calls)
    assert ChatEncoder("m").response(again)
