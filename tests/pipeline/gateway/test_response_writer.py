"""Every kind of write is given up on when the client stops reading, and none sooner."""

import time

import anyio
import pytest

from unspool.gateway.response_writer import ResponseWriter

TIMEOUT = 0.1


@pytest.fixture(params=["asyncio", "trio"])
def run(request):
    return lambda main: anyio.run(main, backend=request.param)


async def output(writer):
    writer.unsent.append(b"output")
    await writer.flush()


WRITES = {
    "output": (output, 60),
    "keep-alive": (lambda _: anyio.sleep_forever(), 0.01),
    "last": (lambda writer: writer.write(b"end", last=True), 60),
    "json": (lambda writer: writer.json(200, {}), 60),
}


@pytest.mark.parametrize("kind", WRITES)
def test_a_stuck_write_is_given_up_on(kind, run):
    write, silence = WRITES[kind]

    async def main():
        writer = ResponseWriter(lambda _: anyio.sleep_forever(), TIMEOUT)
        began = time.monotonic()
        with anyio.fail_after(5), writer.client_stays:
            async with anyio.create_task_group() as group:
                group.start_soon(writer.watch, silence, lambda: b": alive")
                await write(writer)
        assert time.monotonic() - began > 0.9 * TIMEOUT

    run(main)


def test_a_slow_client_stays_for_longer_than_the_timeout(run):
    async def main():
        writer = ResponseWriter(lambda _: anyio.sleep(0.02), 0.5)
        async with anyio.create_task_group() as group:
            group.start_soon(writer.watch, 0.01, lambda: b": alive")
            for _ in range(30):
                await output(writer)
            group.cancel_scope.cancel()
        assert not writer.client_stays.cancel_called

    run(main)
