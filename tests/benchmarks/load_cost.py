"""The CPU that a token costs in the gateway, in the last release's, and in a bare relay.

The streams move in step, as in an engine's batch: the next step is sent when every client has the
last one. So each read holds exactly one step, however slow the process under test is.
All three processes take each step together, so that whatever disturbs one disturbs the others.
"""

import asyncio
import itertools
import json
import re
import statistics
import subprocess
from contextlib import closing, suppress
from pathlib import Path

RELEASE = "9dbd369"
STREAMS, TOKENS = 64, 400
SCHEMA = {"type": "object", "properties": {"n": {"type": "number"}}}
TOOL = {"type": "function", "function": {"name": "f", "parameters": SCHEMA}}
TEXT = re.compile(rb'"(?:text|content)":"( [ \d]+)"')


def unpack_release(folder):
    """Lay the release out as the package `unspool` in `folder`."""
    root, package = Path(__file__).parents[2], Path(folder, "unspool")
    for part, place in ("pipeline", ""), ("stages", "stages"), ("events", "events"):
        archive = subprocess.check_output(["git", "archive", f"{RELEASE}:{part}"], cwd=root)
        (package / place).mkdir()
        subprocess.run(["tar", "-x", "-C", package / place], input=archive, check=True)


def relay(upstream):
    """The same server and client as the gateway's, with nothing parsed."""
    import aiohttp
    from starlette.applications import Starlette
    from starlette.requests import Request
    from starlette.routing import Route

    class PassOn:
        async def __call__(self, scope, receive, send):
            body = await Request(scope, receive).body()
            async with aiohttp.request("POST", upstream + "/v1/completions", data=body) as reply:
                await send({"type": "http.response.start", "status": 200})
                while block := await reply.content.readany():
                    await send({"type": "http.response.body", "body": block, "more_body": True})
                await send({"type": "http.response.body"})

    return Starlette(routes=[Route("/v1/chat/completions", PassOn())])


def http_chunk(data):
    event = b"data: %b\n\n" % data
    return b"%x\r\n%b\r\n" % (len(event), event)


def event(text, ids, reason=None):
    """With all the fields that vLLM sends."""
    choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": reason}
    choice |= {"stop_reason": None, "prompt_token_ids": None, "token_ids": ids}
    chunk = {"id": "cmpl-" + "0" * 32, "object": "text_completion", "created": 1, "model": "m"}
    chunk |= {"choices": [choice], "usage": None}
    return http_chunk(json.dumps(chunk, separators=(",", ":")).encode())


class InStep:
    """The engine and the clients."""

    def __init__(self):
        self.steps, self.barrier = [], None

    async def engine(self, reader, writer):
        """It keeps a connection open for as long as the other side does, as real engines do."""
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while not (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"GET"):
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                await self.generate(writer)
            writer.write(b"HTTP/1.1 404 -\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")

    async def generate(self, writer):
        writer.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
            b"transfer-encoding: chunked\r\n\r\n"
        )
        for step in self.steps:
            await self.barrier.wait()
            writer.write(step)
        await self.barrier.wait()
        writer.write(event("", [], "length") + http_chunk(b"[DONE]") + b"0\r\n\r\n")

    async def client(self, port, events, tokens, tools):
        messages = [{"role": "user", "content": "Count."}]
        request = {"messages": messages, "stream": True, "reasoning_effort": "none"}
        body = json.dumps(request | ({"tools": [TOOL]} if tools else {}))
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        head = "POST /v1/chat/completions HTTP/1.1\r\nhost: -\r\nconnection: close\r\n"
        writer.write(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
        seen = []
        for due in range(events, tokens + 1, events):
            await self.barrier.wait()
            while len(seen) < due:
                seen += b"".join(TEXT.findall(await reader.readuntil(b"\n\n"))).split()
        await self.barrier.wait()
        rest = await reader.read()
        writer.close()
        if list(map(int, seen)) != list(range(tokens)) or b"[DONE]" not in rest:
            raise SystemExit("a stream was wrong")

    async def run(self, ports, events, tokens, tools):
        each = [event(f" {token}", [token]) for token in range(tokens)]
        self.steps = [b"".join(each[at : at + events]) for at in range(0, tokens, events)]
        self.barrier = asyncio.Barrier(2 * STREAMS * len(ports))
        await asyncio.gather(*(self.client(p, events, tokens, tools) for p in ports * STREAMS))


async def compare(load, ports, state_of, rounds):
    """Print the medians of the rounds. Setting up the requests is counted too."""
    everyone = list(ports.values())
    await load.run(everyone, 1, 8, True)  # imports and caches
    for events, tools in itertools.product((1, 4), (False, True)):
        costs = {name: [] for name in ports}
        for _ in range(rounds):
            before = {name: (await state_of(port))["cpu"] for name, port in ports.items()}
            await load.run(everyone, events, TOKENS, tools)
            for name, port in ports.items():
                spent = (await state_of(port))["cpu"] - before[name]
                costs[name].append(spent * 1e6 / (STREAMS * TOKENS))
        case = f"{events} events a read, {'with' if tools else 'without'} tools"
        print(f"{STREAMS} streams in step, {case}; CPU microseconds a token:")
        for name, each in costs.items():
            print(f"  {name}: {statistics.median(each):.1f} ({min(each):.1f} to {max(each):.1f})")
        ratios = (now / then for now, then in zip(costs["gateway"], costs[RELEASE], strict=True))
        print(f"  the gateway over {RELEASE}, round by round: {statistics.median(ratios):.2f}")
