import asyncio
import pickle
from functools import partial

import pytest

import unspool
from support.strategies import FORMATS, SAMPLE, SAMPLE_TOOLS
from support.streams import calls_of
from support.vocabularies import stand_in
from unspool import ContentDelta, Pipeline, TokenDelta, UsageError, collect, map_events
from unspool.stages import assign_ids, drain_calls, scan

PLAIN = unspool.pipeline_for("kimi_k2", thinking=False)


def shout(event):
    return ContentDelta(event.text.upper()) if isinstance(event, ContentDelta) else event


def test_a_pipe_makes_a_new_pipeline():
    assert (PLAIN | map_events(shout)).parse("a").content == "A"
    assert PLAIN.parse("a").content == "a"


async def test_a_mapping_function_may_drop_multiply_and_await():
    async def twice(event):
        await asyncio.sleep(0)
        if event == ContentDelta("b"):
            return None
        return [event, event] if isinstance(event, ContentDelta) else event

    assert [frame async for frame in (PLAIN | map_events(twice))(["a", "b"])] == [
        [ContentDelta("a")] * 2,
        [unspool.Finish("stop")],
    ]


def test_insert_and_replace_find_a_stage_by_its_function():
    seen = []
    watched = PLAIN.insert(map_events(lambda event: seen.append(event) or event), before=scan)
    named = watched.replace(assign_ids, partial(assign_ids, new_id=lambda: "mine"))
    text = "<|tool_call_begin|>f:0<|tool_call_end|>" * 2
    assert [call.id for call in named.parse(text).tool_calls] == ["f:0", "mine"]
    assert seen == [TokenDelta(text, (), "stop")]
    assert PLAIN.insert(shout, after=drain_calls).stages[4] is shout
    with pytest.raises(UsageError, match="has no stage shout"):
        PLAIN.replace(shout, shout)


async def test_a_pipeline_is_a_stage():
    async def around(frames):
        async for frame in PLAIN(frames):
            yield frame

    for outer in (Pipeline(PLAIN), Pipeline(around), Pipeline(*PLAIN.stages)):
        assert await collect(outer(["a"] * 600)) == PLAIN.parse("a" * 600)
        with outer.parser() as parser:
            assert [parser.feed("a") for _ in range(600)] == [[ContentDelta("a")]] * 600


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_a_pipeline_pickles(format):
    tokenizer, text = stand_in(format), format.write(SAMPLE, thinking=True)
    pipeline = unspool.pipeline_for(format, tools=SAMPLE_TOOLS, thinking=True, tokenizer=tokenizer)
    pipeline.parse(text)
    copy = pickle.loads(pickle.dumps(pipeline | map_events(shout)))
    message = copy.parse(tokenizer.encode(text))
    assert (message.content, calls_of(message)) == ("ON IT.", calls_of(SAMPLE))


def test_a_pipeline_pickles_though_its_format_does_not():
    class Local(unspool.formats.ChatTemplate):
        pass

    format = unspool.formats.format_for("kimi_k2").replace(prompt=Local())
    copy = pickle.loads(pickle.dumps(unspool.pipeline_for(format)))
    assert copy.parse("a</think>b").content == "b"


async def test_one_pipeline_serves_concurrent_streams():
    async def source(number):
        for char in f"<think>{number}</think>{-number}":
            await asyncio.sleep(0)
            yield char

    messages = await asyncio.gather(*(collect(PLAIN(source(n))) for n in range(50)))
    assert [(m.reasoning, m.content) for m in messages] == [(str(n), str(-n)) for n in range(50)]


async def test_mistakes_in_composing_are_named():
    async def coroutine(frames):
        pass

    async def bare_events(frames):
        yield ContentDelta("a")

    with pytest.raises(UsageError, match="not an async generator"):
        Pipeline(coroutine)(["a"])
    with pytest.raises(UsageError, match="lists of events"):
        await collect(Pipeline(bare_events)(["a"]))
    with pytest.raises(UsageError, match="not bytes"):
        await collect(PLAIN([b"a"]))
    with pytest.raises(UsageError, match="parse takes text"):
        PLAIN("a")
