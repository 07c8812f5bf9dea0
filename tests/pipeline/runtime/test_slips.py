"""A stage's slip gives an error that names the stage, or the right result."""

import asyncio

import pytest
from msgspec.structs import replace

import unspool
from support.providers import DONE, chunk, sse, through
from support.vocabularies import stand_in
from unspool import ArgumentsDelta, CallEnd, ContentDelta, Finish, UsageError, collect, map_events
from unspool.stages import scan
from unspool.testing import check_chunkings

HERMES = unspool.pipeline_for("hermes")
CALL = '<tool_call>{"name": "%s", "arguments": {"a": "hunter2"}}</tool_call>'


def yielding(change):
    async def careless(frames):
        async for frame in frames:
            yield change(frame)

    return careless


async def returns_early(frames):
    yield await anext(frames)


def log(event):
    pass


RUNS = {
    "parse": lambda stage: (HERMES | stage).parse("Hi."),
    "async": lambda stage: asyncio.run(collect((HERMES | stage)(["Hi", "."]))),
    "http": lambda stage: through(sse(chunk(content="Hi."), chunk("stop"), DONE), stages=[stage]),
}


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
@pytest.mark.parametrize(
    ("stage", "error"),
    [
        (map_events(log), r"map_events\(log\) ended without"),
        (yielding(lambda f: [e for e in f if type(e) is not Finish]), "careless ended without"),
        (yielding(lambda f: f[0]), "careless must yield lists of events, not ContentDelta"),
        (yielding(lambda f: None), "careless must yield lists of events, not NoneType"),
        (yielding(lambda f: [*f, None]), "careless must yield lists of events, not of NoneType"),
        (yielding(lambda f: [f]), "careless must yield lists of events, not of list"),
        (yielding(lambda f: f * 2 if type(f[-1]) is Finish else f), "careless .* after Finish"),
        (yielding(lambda f: [*f, ContentDelta("!")]), "careless yielded ContentDelta after Finish"),
    ],
)
def test_the_error_names_the_stage(run, stage, error):
    with pytest.raises(UsageError, match=error):
        run(stage)


def test_the_stage_at_fault_is_named_wherever_it_stands():
    with pytest.raises(UsageError, match="returns_early ended"):
        (HERMES | returns_early | yielding(list)).parser().feed("Hi")
    textual = map_events(lambda delta: unspool.TokenDelta(delta.text))
    with pytest.raises(UsageError, match="<lambda>"):
        HERMES.insert(textual, before=scan).parse("Hi.", "length")


async def test_a_timeout_that_ends_the_frames_is_an_error():
    async def source():
        yield "Hello "
        await asyncio.Event().wait()

    async def heartbeat(frames):
        while True:
            try:
                yield await asyncio.wait_for(anext(frames), 0.01)
            except TimeoutError:
                yield []
            except StopAsyncIteration:
                return

    with pytest.raises(UsageError, match="heartbeat ended without"):
        await collect((HERMES | heartbeat)(source()))


@pytest.mark.parametrize("dropped", [0, 1])
@pytest.mark.parametrize("only_its_end", [False, True])
def test_a_dropped_call_leaves_the_spans(dropped, only_its_end):
    def drop(event):
        is_dropped = getattr(event, "index", None) == dropped
        return None if is_dropped and (type(event) is CallEnd or not only_its_end) else event

    tokenizer = stand_in("hermes")
    stock = unspool.pipeline_for("hermes", tokenizer=tokenizer)
    ids = tokenizer.encode(CALL % "f" + CALL % "g")
    spans, message = stock.parse(ids).spans.calls, (stock | map_events(drop)).parse(ids)
    assert message.spans.calls == (spans[1 - dropped],)
    assert message.spans.aborted_calls == (spans[dropped],) * only_its_end
    assert [call.index for call in message.aborted_calls] == [dropped] * only_its_end
    [choice] = unspool.wire.ChatEncoder("m").response(message)["choices"]
    assert choice["finish_reason"] == "tool_calls"


def test_check_chunkings_sees_the_fragments_of_a_call():
    def redact(event):
        if type(event) is ArgumentsDelta:
            return replace(event, text=event.text.replace("hunter2", "***"))
        if type(event) is CallEnd:
            return replace(event, arguments=event.arguments.replace("hunter2", "***"))
        return event

    with pytest.raises(AssertionError, match=r"ArgumentsDelta.*hunter2"):
        check_chunkings(HERMES | map_events(redact), CALL % "f")


def test_check_chunkings_sees_the_order():
    text_last = yielding(lambda f: sorted(f, key=lambda e: type(e) in (ContentDelta, Finish)))
    with pytest.raises(AssertionError, match="ContentDelta"):
        check_chunkings(HERMES | text_last, "So." + CALL % "f")
