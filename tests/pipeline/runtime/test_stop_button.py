"""`aclose` from another task than the reader's."""

import asyncio

import anyio
import pytest

import unspool
from unspool.wire import ChatEncoder

HERMES = unspool.pipeline_for("hermes")
OPEN_CALL = 'So.<tool_call>{"name": "f", "arguments": {"a": 1}}'


@pytest.fixture(params=["asyncio", "trio"])
def run(request):
    async def limited(main):
        with anyio.fail_after(3):
            return await main()

    return lambda main: anyio.run(limited, main, backend=request.param)


async def silent(first, closed):
    try:
        yield first
        await anyio.sleep_forever()
    finally:
        await anyio.sleep(0.001)
        closed.append(True)


async def stopped(frames, closed, busy=False):
    """The message that a reader gets, if it is stopped once it waits."""
    builder, resume = unspool.MessageBuilder(), anyio.Event()

    async def read():
        async with frames:
            async for frame in frames:
                builder.add(frame)
                if busy:
                    await resume.wait()
        await anyio.sleep(0.001)  # no cancellation is left over
        closed.append("read")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(read)
        await anyio.wait_all_tasks_blocked()
        await frames.aclose()
        assert closed[:1] == [True]
        await frames.aclose()
        resume.set()
    assert closed == [True, "read"]
    return builder.message()


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize(
    ("text", "content"), [("So <", "So <"), ("So.\n", "So.\n"), (OPEN_CALL, "So.")]
)
def test_the_reader_gets_what_was_held_and_no_cut_call(run, busy, text, content):
    closed = []
    message = run(lambda: stopped(HERMES(silent(text, closed)), closed, busy))
    assert (message.content, message.tool_calls) == (content, [])
    assert message.finish_reason == "cancelled"
    assert ChatEncoder("m").response(message)["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("busy", [False, True])
def test_a_providers_stream(run, busy):
    closed, first = [], {"choices": [{"delta": {"content": "So."}}]}
    message = run(
        lambda: stopped(unspool.clean_chat(silent(first, closed), "hermes"), closed, busy)
    )
    assert (message.content, message.finish_reason, message.stop) == ("So.", "cancelled", "")


def test_a_recording_replays_to_the_same_end(run, tmp_path):
    closed, file = [], tmp_path / "r.jsonl"
    live = run(lambda: stopped(unspool.record(HERMES, silent(OPEN_CALL, closed), file), closed))
    assert run(lambda: unspool.collect(unspool.replay(file))) == live


def test_before_the_reader_has_begun(run):
    async def main():
        frames = HERMES(["So."])
        await frames.aclose()
        return await unspool.collect(frames)

    assert run(main) == unspool.Message(finish_reason="cancelled", stop="")


def test_a_stage_that_reads_in_tasks_of_its_own():
    async def in_tasks(frames):
        while frame := await asyncio.ensure_future(anext(frames, None)):
            yield frame

    closed = []
    message = asyncio.run(stopped((HERMES | in_tasks)(silent("So.", closed)), closed))
    assert (message.content, message.finish_reason) == ("So.", "cancelled")


async def test_a_cancellation_at_the_same_time_is_not_lost():
    frames = HERMES(silent("So.", closed := []))
    reader = asyncio.create_task(unspool.collect(frames))
    await anyio.wait_all_tasks_blocked()
    reader.cancel()
    await frames.aclose()
    with pytest.raises(asyncio.CancelledError):
        await reader
    assert closed
