"""Each stage by itself, on given frames."""

from functools import partial

import pytest

import unspool
from unspool import (
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    ChannelDelta,
    Code,
    ContentDelta,
    Diagnostic,
    Finish,
    ReasoningDelta,
    ReasoningEnd,
    TokenDelta,
)
from unspool.events import Marker, Role, Text
from unspool.stages import assign_ids, route_channels, split_reasoning
from unspool.testing import run_stage

STOCK = unspool.pipeline_for("kimi_k2").stages


class Custom(unspool.Event, frozen=True):
    pass


def call(number, body="{"):
    return [
        Marker("<", Role.CALL_OPEN, "stray", "call.header"),
        Text(f"functions.f:{number}", "call.header"),
        Marker("|", Role.FRAMING, "call.header", "call.json"),
        Text(body, "call.json"),
        Marker("}", Role.JSON_END, "call.json", "call.gap"),
        Marker(">", Role.CALL_CLOSE, "call.gap", "stray"),
    ]


def events_of_call(index):
    id = f"functions.f:{index}"
    return [CallStart(index, "f", id), ArgumentsDelta(index, "{}"), CallEnd(index, "f", "{}", id)]


@pytest.mark.parametrize("stage", STOCK)
async def test_a_stage_forwards_what_it_does_not_know(stage):
    frames = [[Custom()], [Custom(), Custom()]]
    assert await run_stage(stage, frames) == frames


async def test_the_scanner_holds_back_only_the_start_of_a_marker():
    deltas = [TokenDelta("a <"), TokenDelta(" b</thi"), TokenDelta("nk>c", (), "length")]
    frames = await run_stage(STOCK[0], [[delta] for delta in deltas])
    assert [[event for event in frame if getattr(event, "text", True)] for frame in frames] == [
        [Text("a ", "reasoning")],
        [Text("< b", "reasoning")],
        [
            Marker("</think>", Role.REASONING_CLOSE, "reasoning", "content"),
            Text("c", "content"),
            Finish("length"),
        ],
    ]


async def test_the_splitter_ends_each_span():
    close = Marker("]", Role.REASONING_CLOSE, "reasoning", "content")
    reopen = Marker("[", Role.FRAMING, "content", "reasoning")
    frames = [[Text("a", "reasoning")], [close, reopen, Text("b", "reasoning")], [Finish("length")]]
    assert await run_stage(split_reasoning, frames) == [
        [ReasoningDelta("a")],
        [ReasoningEnd(), close, reopen, ReasoningDelta("b")],
        [ReasoningEnd(), Finish("length")],
    ]


async def test_the_router_gives_each_channel_its_event():
    frames = [
        [Text("a", "content"), Text("b", "notes")],
        [Text("no", "stray")],
        [Text("ise", "stray"), Finish("stop")],
    ]
    first, (stray, finish) = await run_stage(route_channels, frames)
    assert first == [ContentDelta("a"), ChannelDelta("notes", "b")]
    assert (stray.code, stray.raw, finish) == (Code.STRAY_TEXT, "noise", Finish("stop"))


async def test_incremental_calls_leave_as_written_and_the_brace_waits():
    frames = await run_stage(STOCK[3], [[event] for event in call(0, '{"a": 1')])
    assert frames == [
        [CallStart(0, "f", "functions.f:0")],
        [ArgumentsDelta(0, '{"a": 1')],
        [ArgumentsDelta(0, "}"), CallEnd(0, "f", '{"a": 1}', "functions.f:0")],
    ]


async def test_complete_calls_leave_when_they_end_and_a_cut_one_is_never_announced():
    frames = [call(0) + call(1), call(2)[:4], [Finish("length")]]
    first, (aborted, diagnostic, _) = await run_stage(partial(STOCK[3], mode="complete"), frames)
    assert first == events_of_call(0) + events_of_call(1)
    assert aborted == CallAborted(None, "f", Code.CUT_CALL, "<functions.f:2|{")
    assert diagnostic.raw == aborted.raw


async def test_calls_together_leave_in_the_last_frame():
    frames = await run_stage(
        partial(STOCK[3], mode="together"), [call(0), call(1), [Finish("stop")]]
    )
    assert frames == [[*events_of_call(0), *events_of_call(1), Finish("tool_calls")]]


async def test_ids_are_kept_made_and_deduplicated():
    stage = partial(assign_ids, new_id=iter("xy").__next__)
    starts = [CallStart(0, "f", "own"), CallStart(1, "f"), CallStart(2, "f", "own")]
    [frame] = await run_stage(stage, [[*starts, CallEnd(2, "f", "{}", "own")]])
    assert [event.id for event in frame if not isinstance(event, Diagnostic)] == [
        "own",
        "x",
        "y",
        "y",
    ]
    assert frame[2].code == Code.REPEATED_ID
