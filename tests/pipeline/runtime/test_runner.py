"""However a stream ends, everything is closed. Each test runs under asyncio and under trio."""

import asyncio
import gc
import itertools
import subprocess
import sys

import anyio
import pytest

import unspool
from unspool import CallAborted, ContentDelta, Finish, UsageError, collect
from unspool.runtime.logs import SilentLog

PLAIN = unspool.pipeline_for("kimi_k2", thinking=False)


@pytest.fixture(params=["asyncio", "trio"])
def run(request):
    return lambda main: anyio.run(main, backend=request.param)


class Watched:
    """A source and a stage that note their closing. The source's cleanup has to await."""

    def __init__(self, *deltas):
        self.deltas, self.closed = iter(deltas), []

    def __aiter__(self):
        return self

    async def __anext__(self):
        delta = next(self.deltas, None)
        if delta is None:
            await anyio.sleep_forever()
        if isinstance(delta, Exception):
            raise delta
        return delta

    async def aclose(self):
        await anyio.sleep(0.001)
        self.closed.append("source")

    async def stage(self, frames):
        try:
            async for frame in frames:
                yield frame
        finally:
            self.closed.append("stage")

    def stream(self):
        return (PLAIN | self.stage)(self)


def test_leaving_early(run):
    async def main():
        watched = Watched("a", "b")
        async with watched.stream() as frames:
            assert await anext(frames) == [ContentDelta("a")]
        return watched.closed

    assert run(main) == ["stage", "source"]


def test_leaving_before_the_first_frame(run):
    async def main():
        watched = Watched("a")
        async with watched.stream():
            pass
        return watched.closed

    assert run(main) == ["source"]


async def test_a_bare_break_closes_soon_after():
    watched = Watched("a", "b")
    async for _ in watched.stream():
        break
    await anyio.sleep(0.1)
    assert watched.closed == ["stage", "source"]


def test_cancellation(run):
    async def main():
        watched = Watched("a")
        with anyio.move_on_after(0.02) as scope:
            await collect(watched.stream())
        return scope.cancelled_caught, watched.closed

    assert run(main) == (True, ["stage", "source"])


def test_a_source_that_raises_ends_the_open_call_and_never_finishes(run):
    async def main():
        watched = Watched("<|tool_call_begin|>f:0<|tool_call_argument_begin|>{", OSError("gone"))
        kinds = []

        async def read():
            async for frame in watched.stream():
                kinds.extend(map(type, frame))

        with pytest.raises(OSError, match="gone"):
            await read()
        return CallAborted in kinds, Finish in kinds, watched.closed

    assert run(main) == (True, False, ["stage", "source"])


def test_a_stage_that_raises_or_returns(run):
    async def failing(frames):
        yield await anext(frames)
        raise KeyError

    async def first_only(frames):
        yield await anext(frames)

    async def main():
        one, other = Watched("a"), Watched("a")
        with pytest.raises(KeyError):
            await collect((PLAIN | one.stage | failing)(one))
        with pytest.raises(UsageError, match="first_only ended without"):
            await collect((PLAIN | other.stage | first_only)(other))
        return one.closed, other.closed

    assert run(main) == (["stage", "source"],) * 2


def test_a_source_that_never_awaits_does_not_starve_the_loop(run):
    async def main():
        with anyio.move_on_after(0.01) as scope:
            await collect(PLAIN(itertools.repeat("", 20_000_000)))
        return scope.cancelled_caught

    assert run(main)


def test_pushing_inside_a_loop_leaves_nothing_behind(run):
    async def main():
        watched = Watched()
        parser = (PLAIN | watched.stage).parser()
        assert parser.feed("a") == [ContentDelta("a")]
        del parser
        gc.collect()
        await anyio.sleep(0.01)
        return watched.closed

    assert run(main) == ["stage"]


def test_pushing_a_stage_that_awaits_is_an_error_that_spares_the_host(run):
    async def sleepy(frames):
        async for frame in frames:
            await anyio.sleep(0.005)
            yield frame

    async def main():
        with pytest.raises(UsageError, match="needs an event loop"):
            (PLAIN | sleepy).parse("a")
        await anyio.sleep(0.02)
        return "alive"

    assert run(main) == "alive"
    with pytest.raises(UsageError, match="needs an event loop"):
        (PLAIN | sleepy).parse("a")


def test_a_finished_parser_takes_no_more():
    parser = PLAIN.parser()
    assert parser.feed("<") == []
    assert parser.finish() == [ContentDelta("<"), Finish("stop")]
    with pytest.raises(UsageError, match="finished"):
        parser.feed("a")


def test_a_source_may_hold_a_cancel_scope(run):
    async def source():
        with anyio.fail_after(0.05):
            yield "a"
            await anyio.sleep(1)

    async def main():
        async with PLAIN(source()) as frames:
            await anext(frames)
        await anyio.sleep(0.08)
        return "alive"

    assert run(main) == "alive"


def test_cleanup_finishes_when_the_consumer_is_cancelled_between_frames(run):
    async def main():
        watched = Watched("a")
        with anyio.move_on_after(0.02):
            async with watched.stream() as frames:
                await anext(frames)
                await anyio.sleep_forever()
        return watched.closed

    assert run(main) == ["stage", "source"]


async def test_a_plain_generator_is_closed():
    source = (char for char in "ab")
    async with PLAIN(source) as frames:
        await anext(frames)
    assert list(source) == []


def test_none_is_no_delta():
    with pytest.raises(UsageError, match="NoneType"):
        PLAIN.parser().feed(None)


async def test_closing_is_bounded_under_asyncios_own_cancellation():
    class Stuck:
        def __aiter__(self):
            return self

        async def __anext__(self):
            await asyncio.Event().wait()

        aclose = __anext__

    stages = unspool.pipeline_for("kimi_k2").stages
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await unspool.collect(
                unspool.Stream(stages, Stuck(), SilentLog(), closing_seconds=0.01)
            )


async def test_a_second_consumer_is_refused():
    frames = unspool.pipeline_for("kimi_k2")(["a", "b", "c"])
    async for _ in frames:
        break
    with pytest.raises(unspool.UsageError, match="one consumer"):
        await asyncio.create_task(unspool.collect(frames))
    assert (await unspool.collect(frames)).reasoning == "bc"
    with pytest.raises(unspool.UsageError, match="one consumer"):
        await unspool.collect(frames)


@pytest.mark.parametrize("result", ["text", ["text"], {"text": "a"}, 1])
def test_a_mapped_function_must_return_events(result):
    pipeline = unspool.pipeline_for("kimi_k2") | unspool.map_events(lambda event: result)
    with pytest.raises(unspool.UsageError, match="map_events returned a"):
        pipeline.parse("a")


def test_a_stage_may_have_codes_of_its_own(caplog):
    own = unspool.Diagnostic("too_long", "It went on.")
    pipeline = unspool.pipeline_for("kimi_k2") | unspool.map_events(lambda event: [own, event])
    assert own in pipeline.parse("a").diagnostics
    assert "too_long" in caplog.text


def test_a_parser_that_is_open_when_the_program_ends_says_nothing():
    program = "import unspool; parser = unspool.pipeline_for('kimi_k2').parser(); parser.feed('a')"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert ended.stderr == b""
