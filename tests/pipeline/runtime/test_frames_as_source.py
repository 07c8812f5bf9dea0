"""A pipeline whose source is the events of another."""

import asyncio
import json

import pytest

import unspool
from unspool import ContentDelta, Finish, Pipeline, SourceError, Stop, TokenDelta


@pytest.fixture(params=["clean_chat", "replay", "pipeline", "generator"])
def source(request, tmp_path):
    def frames(texts, fails=False):
        chunks = [{"choices": [{"delta": {"content": text}}]} for text in texts]
        end = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
        chunks.append({"error": "down"} if fails else end)

        def deltas():
            yield from texts
            if fails:
                raise SourceError("down")

        async def generator():
            async with unspool.pipeline_for("hermes")(deltas()) as stream:
                async for frame in stream:
                    yield frame

        if request.param == "clean_chat":
            return unspool.clean_chat(chunks, "hermes")
        if request.param == "replay":
            file = tmp_path / "chat.sse"
            file.write_text("".join(f"data: {json.dumps(one)}\n\n" for one in chunks))
            return unspool.replay(file, "hermes")
        if request.param == "pipeline":
            return unspool.pipeline_for("hermes")(deltas())
        return generator()

    return frames


async def drain(stream, events):
    async for frame in stream:
        events += frame


def test_a_stop_ends_in_a_finish(source):
    stop, events = unspool.map_events(lambda event: (event, Stop("length"))), []
    asyncio.run(drain(Pipeline(stop)(source(["Yes.", "More"])), events))
    assert events == [ContentDelta("Yes."), Finish("length")]


def test_held_text_is_released_when_the_source_fails(source):
    async def hold(frames):
        held = []
        async for frame in frames:
            held += frame
            if isinstance(held[-1], Finish):
                yield held

    events = []
    with pytest.raises(SourceError, match="down"):
        asyncio.run(drain(Pipeline(hold)(source(["Yes."], fails=True)), events))
    assert events == [ContentDelta("Yes.")]


def test_deltas_that_no_stage_parses_end_in_a_delta():
    events = []
    asyncio.run(drain(Pipeline()(["a"]), events))
    assert [type(event) for event in events] == [TokenDelta, TokenDelta]
