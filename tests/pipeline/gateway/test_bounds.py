"""No request or client may hold up the rest, or hold anything for ever."""

import asyncio
import contextlib
import json
import subprocess
import sys
import threading

import httpx2
import pytest
from starlette.requests import Request

from support.gateways import ANSWER, gateway
from support.servers import ScriptedEngine, eventually, free_port, serving
from support.vocabularies import stand_in
from unspool.gateway import request_limits
from unspool.gateway.body_limit import BodyLimit
from unspool.gateway.capacity import Busy, GatewayLimits, Lanes
from unspool.gateway.preparation import Preparer

pytestmark = pytest.mark.anyio

CHAT = "/v1/chat/completions"
PATHS = [CHAT, "/v1/responses", "/v1/messages"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


def say(text="hi", path=CHAT, **more):
    field = "input" if path == "/v1/responses" else "messages"
    return {field: [{"role": "user", "content": text}], **more}


async def post(url, body, path=CHAT):
    async with httpx2.AsyncClient(trust_env=False, verify=False) as client:
        return await client.post(url + path, json=body)


def raw(body, missing=0):
    data = json.dumps(body).encode()
    head = (
        f"POST {CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(data) + missing}\r\n\r\n"
    )
    return head.encode() + data


@contextlib.asynccontextmanager
async def connected(url, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    writer.write(data)
    try:
        async with asyncio.timeout(30):
            yield reader, writer
    finally:
        writer.transport.abort()


@pytest.fixture
def held(monkeypatch):
    """Requests that say "slow" stay in preparation until `go` is set."""
    prepare, go, begun = Preparer.prepare, threading.Event(), []

    def slowly(self, protocol, data, client_left):
        if b"slow" in data:
            begun.append(len(data))
            assert go.wait(10)
        return prepare(self, protocol, data, client_left)

    monkeypatch.setattr(Preparer, "prepare", slowly)
    yield go, begun
    go.set()


@pytest.mark.parametrize("size", [1, 10_000])
async def test_a_request_in_preparation_holds_up_no_small_one(held, size):
    go, begun = held
    async with gateway(ANSWER) as (url, _):
        slow = asyncio.create_task(post(url, say("slow " * size)))
        await eventually(lambda: begun)
        assert (await post(url, say())).status_code == 200
        assert not slow.done()
        go.set()
        assert (await slow).status_code == 200


async def test_large_requests_take_turns_in_a_bounded_queue():
    lanes, go, begun = Lanes(queued_bytes=160_000), asyncio.Event(), []

    async def prepare():
        async with lanes.turn(50_000):
            begun.append(True)
            await go.wait()

    large = [asyncio.create_task(prepare()) for _ in range(5)]
    await eventually(lambda: sum(task.done() for task in large) == 2)
    async with asyncio.timeout(10), lanes.turn(100):
        assert len(begun) == 1
    go.set()
    results = await asyncio.gather(*large, return_exceptions=True)
    assert [type(result) for result in results] == [type(None)] * 3 + [Busy] * 2


@pytest.mark.parametrize("path", PATHS)
async def test_past_the_open_requests_the_answer_is_to_retry(path):
    async with gateway(ANSWER, max_requests=2) as (url, engine):
        engine.ending = "stall"
        async with connected(url, raw(say(stream=True, n=2))):
            await eventually(lambda: engine.open == 2)
            refused = await post(url, say(path=path), path)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert "too many requests are open" in refused.json()["error"]["message"]
        assert ("type" in refused.json()) == (path == "/v1/messages")
        await eventually(lambda: not engine.open)
        engine.ending = "stop"
        assert (await post(url, say(path=path), path)).status_code == 200


async def test_arriving_bodies_are_bounded_and_leave_room_for_small_ones():
    limit = BodyLimit(GatewayLimits(arriving_bytes=60_000))

    def arriving(size, ends=True):
        parts = asyncio.Queue()
        parts.put_nowait({"type": "http.request", "body": b"x" * size, "more_body": not ends})
        return limit.read(Request({"type": "http", "headers": []}, parts.get)), parts

    reading, parts = arriving(50_000, ends=False)
    unfinished = asyncio.create_task(reading)
    await eventually(parts.empty)
    assert len(await arriving(20_000)[0]) == 20_000
    with pytest.raises(Busy, match="are arriving"):
        await arriving(50_000)[0]
    parts.put_nowait({"type": "http.request"})
    assert len(await unfinished) == len(await arriving(50_000)[0]) == 50_000


async def test_a_client_that_stops_reading_frees_the_engine():
    async with gateway("a", client_timeout=0.2) as (url, engine):
        engine.ending = "flood"
        async with connected(url, raw(say(stream=True))):
            await eventually(lambda: engine.flooded)
            await eventually(lambda: not engine.open, 10)


async def test_a_slow_engine_is_not_taken_for_a_stalled_client():
    async with gateway("Mild", client_timeout=0.1) as (url, engine):
        engine.delay = 0.3
        assert (await post(url, say(stream=True, max_tokens=1))).text.endswith("[DONE]\n\n")


@pytest.mark.parametrize("trickles", [False, True])
async def test_a_body_that_does_not_come_is_a_408(trickles):
    async with (
        gateway(ANSWER, client_timeout=0.2) as (url, _),
        connected(url, raw(say(), missing=10_000)) as (reader, writer),
    ):
        answer = asyncio.create_task(reader.readline())
        while trickles and not answer.done():
            writer.write(b" ")
            await asyncio.wait([answer], timeout=0.05)
        assert b" 408 " in await answer


TOOL = {"type": "function", "name": "f"}
SCHEMA = {"enum": [0] * request_limits.MAX_SCHEMA_VALUES}


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (CHAT, {"messages": [{}] * 20_001}, "20,000 messages"),
        (PATHS[1], {"input": [{}] * 20_001}, "20,000 messages"),
        (CHAT, {"messages": [{"tool_calls": [0] * 50_001}] * 2}, "100,000 content parts"),
        (PATHS[2], say([{"content": [0] * 100_001}]), "100,000 content parts"),
        (PATHS[2], say(tools=[TOOL] * 10_001), "10,000 tools"),
        (PATHS[1], {"input": [{"tools": [{"tools": [TOOL] * 10_001}]}]}, "10,000 tools"),
        (CHAT, say(tool_choice={"allowed_tools": {"tools": [0] * 10_001}}), "10,000 tools"),
        (CHAT, say(tools=[TOOL | {"parameters": SCHEMA}]), "100,000 JSON values in one tool"),
        (CHAT, say(response_format={"json_schema": SCHEMA}), "100,000 JSON values"),
        (CHAT, say(metadata=[0] * 1_000_000), "1,000,000 JSON values"),
    ],
)
async def test_a_request_past_a_limit_is_told_the_limit(path, body, cause):
    async with gateway(ANSWER) as (url, _):
        response = await post(url, body, path)
    assert response.status_code == 400
    assert f"at most {cause}" in response.json()["error"]["message"]


@contextlib.asynccontextmanager
async def served(*options):
    """`unspool serve` as a process, in front of a scripted engine."""
    engine, port = ScriptedEngine(stand_in("kimi_k3"), "It is mild today."), free_port()
    async with serving(engine) as upstream:
        command = f"-m unspool serve --model kimi_k3 --engine vllm --upstream {upstream}".split()
        process = await asyncio.create_subprocess_exec(
            sys.executable, *command, f"--port={port}", *options, stderr=subprocess.DEVNULL
        )
        url = f"http://127.0.0.1:{port}"
        try:
            async with asyncio.timeout(30):
                while True:
                    with contextlib.suppress(httpx2.TransportError):
                        await post(url, {})
                        break
                    await asyncio.sleep(0.1)
            yield url, engine, process
        finally:
            if process.returncode is None:
                process.terminate()
            await process.wait()


async def test_serve_drops_the_sockets_of_clients_that_do_nothing():
    async with served("--client-timeout=0.2") as (url, engine, _):
        for data in (b"", b"POST /v1/mess"):
            async with connected(url, data) as (reader, _):
                assert await reader.read() == b""
        engine.ending = "flood"
        async with connected(url, raw(say(stream=True))) as (_, writer):
            await eventually(lambda: engine.flooded)
            await eventually(lambda: not engine.open, 10)
            while not writer.is_closing():  # a write to a dropped socket fails
                writer.write(b"\r\n")
                await asyncio.sleep(0.05)


@pytest.mark.parametrize("workers", [1, 2])
async def test_sigterm_lets_a_turn_end_and_does_not_wait_for_a_stuck_one(workers):
    async with served("--shutdown-timeout=2", f"--workers={workers}") as (url, engine, process):
        engine.delay = 0.1
        async with connected(url, raw(say(), missing=1)):
            turn = asyncio.create_task(post(url, say(stream=True)))
            await eventually(lambda: engine.open)
            process.terminate()
            assert (await turn).text.endswith("[DONE]\n\n")
            await process.wait()
