"""Connections to an engine are kept for the next request, through each HTTP client."""

import asyncio
import re
import subprocess
import sys
from contextlib import asynccontextmanager, closing, suppress

import anyio
import httpx2
import pytest

from support.servers import eventually, serving
from unspool.engines import EngineError, Vllm
from unspool.engines.http_clients import MAX_KEPT
from unspool.gateway import create_app

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
TOKEN = b'data: {"choices":[{"text":"a"}]}\n\n'
FINISH = b'data: {"choices":[{"text":"","finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'


def chunked(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


class Server:
    """It counts connections. Its `habits` are for the coming requests, one each."""

    def __init__(self, *habits):
        self.habits, self.connections, self.open, self.bodies = list(habits), 0, 0, []

    async def serve(self, reader, writer):
        self.connections += 1
        self.open += 1
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while await self.answer(reader, writer):
                pass
        self.open -= 1

    async def answer(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        if head.startswith(b"GET"):
            writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
            return True
        habit = self.habits.pop(0) if self.habits else None
        if habit == "closes unread":
            return False
        size = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
        self.bodies.append(await reader.readexactly(size))
        writer.write(HEAD + chunked(TOKEN))
        if habit not in ("generates", "dies"):
            writer.write(chunked(FINISH))
        if habit in (None, "closes after"):
            await asyncio.sleep(0.005)  # the body's end comes in a read of its own
            writer.write(chunked(b""))
        return habit not in ("closes after", "dies")


@asynccontextmanager
async def listening(server):
    async with await asyncio.start_server(server.serve, "127.0.0.1", 0, backlog=512) as listener:
        yield f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"


@pytest.fixture(params=["aiohttp", "own client", "trio"])
def run(request):
    """Runs `use(engine)` in a loop of its own, whose end must close every connection."""

    async def in_loop(url, use):
        async with httpx2.AsyncClient(trust_env=False, verify=False) as client:
            own = client if request.param == "own client" else None
            await use(Vllm(url, context_length=10**6, client=own, timeout=5))

    async def run(server, use):
        backend = "trio" if request.param == "trio" else "asyncio"
        async with listening(server) as url:
            await asyncio.to_thread(anyio.run, in_loop, url, use, backend=backend)
            await eventually(lambda: not server.open)

    return run


async def turn(engine, prompt="Hi"):
    assert [delta.text async for delta in engine.complete(prompt)] == ["a", ""]
    await anyio.sleep(0.04)


async def until(condition):
    with anyio.fail_after(4):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.01)


async def test_turns_share_a_connection(run):
    async def use(engine):
        for _ in range(4):
            await turn(engine)

    await run(server := Server(), use)
    assert len(server.bodies) == 4
    assert server.connections <= 2  # on a busy machine, a turn may begin before a body has ended


@pytest.mark.parametrize("habits", [["closes after"], [None, "closes unread"]])
@pytest.mark.parametrize("prompt", ["Hi", "long " * 20_000], ids=["short", "long"])
async def test_a_connection_that_the_engine_closes_costs_no_request(run, habits, prompt):
    async def use(engine):
        await turn(engine, prompt)
        await turn(engine, prompt)

    await run(server := Server(*habits), use)
    first, second = server.bodies
    assert first == second


@pytest.mark.parametrize("habits", [["closes unread"], [None, "dies"]])
async def test_a_request_that_may_have_run_is_not_sent_again(run, habits):
    async def use(engine):
        for _ in habits[1:]:
            await turn(engine)
        with pytest.raises(EngineError, match="connection to the engine failed"):
            await turn(engine)

    await run(Server(*habits), use)


async def test_leaving_midway_hangs_up(run):
    async def use(engine):
        await turn(engine)
        deltas = engine.complete("Hi")
        await anext(deltas)
        await deltas.aclose()
        await until(lambda: server.open < server.connections)

    await run(server := Server(None, "generates"), use)


async def test_nobody_waits_for_a_body_that_never_ends(run):
    async def use(engine):
        await turn(engine)
        assert server.open == 1
        await turn(engine)
        assert server.connections == 2

    await run(server := Server("never ends"), use)


async def test_a_body_that_never_ends_is_hung_up_on():
    async with listening(server := Server("never ends")) as url:
        await turn(Vllm(url, context_length=4096))
        await eventually(lambda: not server.open)


async def test_only_so_many_connections_are_kept():
    async with listening(server := Server()) as url:
        engine = Vllm(url, context_length=4096)
        await asyncio.gather(*(turn(engine) for _ in range(MAX_KEPT + 10)))
        await eventually(lambda: server.open <= MAX_KEPT, seconds=1)
        assert server.connections > MAX_KEPT


async def test_the_gateway_keeps_its_connection():
    async with listening(server := Server()) as upstream:
        app = create_app("kimi_k3", Vllm(upstream, context_length=4096))
        async with serving(app) as url, httpx2.AsyncClient(trust_env=False) as client:
            for stream in True, False, True, False:
                body = {"messages": [{"role": "user", "content": "Hi"}], "stream": stream}
                (await client.post(url + "/v1/chat/completions", json=body)).raise_for_status()
                await asyncio.sleep(0.04)
    assert len(server.bodies) == 4
    assert server.connections <= 2


SEVERAL_LOOPS = """
import asyncio, gc, sys, warnings, trio
from unspool.engines import Vllm

engine = Vllm(sys.argv[1], context_length=4096)

async def turn():
    print(*[delta.text async for delta in engine.complete("Hi")], end="")

warnings.simplefilter("error")
asyncio.run(turn())
trio.run(turn)
asyncio.run(turn())
gc.collect()
warnings.simplefilter("ignore", ResourceWarning)  # the default; these loops are not shut down
for _ in range(2):
    loop = asyncio.new_event_loop()
    loop.run_until_complete(turn())
    loop.close()
asyncio.new_event_loop().run_until_complete(turn())
"""


async def test_an_engine_serves_several_loops_and_needs_no_closing():
    async with listening(Server()) as url:
        command = [sys.executable, "-c", SEVERAL_LOOPS, url]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("a " * 6, "")
