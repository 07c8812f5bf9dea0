"""A bounded load on one gateway process, all on loopback. Needs Linux, for /proc.

This process plays the engine and the clients, so one clock times each token from the one to the
other. Every stream is paced, as a real engine's is. Half the clients leave midway.
Before that, `load_cost` compares the CPU of a token with the last release's and a bare relay's.
After it, `load_limits` tries the largest requests and the most streams.
"""

import argparse
import asyncio
import json
import os
import re
import resource
import socket
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import load_cost
import load_limits
import uvloop

PARTS = ("costs", "waves", "prompt", "history", "files")
CALL = (
    '<|close|>response<|sep|><|open|>tools<|sep|><|open|>call tool="f" index="1"<|sep|>'
    '<|open|>argument key="n" type="number"<|sep|>%d<|close|>argument<|sep|>'
    "<|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|>"
)
HEADERS = "host: -\r\nconnection: close\r\n"
TOKEN = re.compile(rb'"(?:text|content)": ?"((?: \d+)+)"')


def serve(port, upstream, kind):
    import uvicorn
    from starlette.responses import JSONResponse

    from unspool.cli.serve import calm_the_collector
    from unspool.engines import Vllm
    from unspool.gateway import create_app

    async def state(request):
        pages = int(Path("/proc/self/statm").read_text().split()[1])  # noqa: ASYNC240
        counts = {"tasks": len(asyncio.all_tasks()), "files": len(os.listdir("/proc/self/fd"))}
        return JSONResponse(
            counts | {"rss": pages * resource.getpagesize() / 2**20, "cpu": time.process_time()}
        )

    if kind == load_cost.RELEASE:
        assert sys.modules["unspool"].__file__.startswith(os.environ["PYTHONPATH"])
    app = load_cost.relay(upstream) if kind == "relay" else create_app("kimi_k3", Vllm(upstream))
    app.add_route("/state", state)
    calm_the_collector()
    uvicorn.run(app, port=port, log_level="error", backlog=4096)


class Load:
    def __init__(self, options):
        self.options, self.open = options, 0
        self.sent, self.delays, self.tokens = {}, [], 0

    async def engine(self, reader, writer):
        self.open += 1
        try:
            head = await reader.readuntil(b"\r\n\r\n")
            if head.startswith(b"GET"):  # the gateway asks for the context window
                writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                return
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            stream = int(re.search(rb"stream-(\d+)", body)[1])
            writer.write(
                b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"
            )
            for token in range(self.options.tokens):
                await asyncio.sleep(1 / self.options.rate)
                if reader.at_eof():
                    return
                self.sent[stream, token] = time.perf_counter()
                writer.write(
                    b'data: {"choices":[{"text":" %d","token_ids":[%d]}]}\n\n' % (token, token)
                )
                await writer.drain()
            last = {"choices": [{"text": CALL % stream, "finish_reason": "stop"}]}
            writer.write(f"data: {json.dumps(last)}\n\ndata: [DONE]\n\n".encode())
        except (ConnectionError, RuntimeError):
            pass
        finally:
            self.open -= 1
            writer.close()

    async def client(self, port, stream, through_gateway):
        """Whether all that it read was right."""
        await asyncio.sleep(stream * self.options.ramp / self.options.streams)
        messages = [{"role": "user", "content": f"stream-{stream}"}]
        request = {"messages": messages, "tools": [load_cost.TOOL], "reasoning_effort": "none"}
        body = json.dumps(request | {"stream": True})
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        head = f"POST /v1/chat/completions HTTP/1.1\r\n{HEADERS}content-length: {len(body)}"
        writer.write(f"{head}\r\n\r\n{body}".encode())
        wanted = self.options.tokens // 2 if stream % 2 else None
        seen, rest = [], b""
        while len(seen) != wanted and (line := await reader.readline()):
            if found := TOKEN.search(line):
                for token in found[1].split()[: wanted and wanted - len(seen)]:
                    seen.append(int(token))
                    self.delays.append(time.perf_counter() - self.sent.pop((stream, seen[-1])))
            elif len(seen) == self.options.tokens:
                rest += line
        writer.close()
        self.tokens += len(seen)
        call = b'"arguments":"{\\"n\\": %d}"' % stream
        ended = (
            wanted
            or not through_gateway
            or all(p in rest for p in (call, b'"tool_calls"}', b"[DONE]"))
        )
        return bool(ended) and seen == list(range(wanted or self.options.tokens))

    async def run(self, port, through_gateway):
        self.delays, self.tokens = [], 0
        clients = (
            self.client(port, stream, through_gateway) for stream in range(self.options.streams)
        )
        right = sum(await asyncio.gather(*clients))
        await asyncio.sleep(1)
        cuts = statistics.quantiles(self.delays, n=100)
        return right, cuts[49] * 1000, cuts[98] * 1000


async def state_of(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"GET /state HTTP/1.1\r\nhost: -\r\nconnection: close\r\n\r\n")
    data = await reader.read()
    writer.close()
    return json.loads(data.partition(b"\r\n\r\n")[2])


async def measure(load, port, engine_port):
    idle = await state_of(port)
    _, median, tail = await load.run(engine_port, False)
    print(f"no gateway: delay {median:.2f} ms median, {tail:.2f} ms at the 99th percentile")
    clean = True
    for wave in range(1, load.options.waves + 1):
        before, peak = await state_of(port), 0
        running = asyncio.create_task(load.run(port, True))
        while not (await asyncio.wait([running], timeout=0.5))[0]:
            peak = max(peak, load.open)
        (right, median, tail), after = running.result(), await state_of(port)
        left = after["tasks"] - idle["tasks"], after["files"] - idle["files"], load.open
        clean = clean and right == load.options.streams and not any(left)
        print(
            f"wave {wave}: {right} right, {peak} at once; "
            f"delay {median:.2f} ms median, {tail:.2f} ms at the 99th; "
            f"{load.tokens / (after['cpu'] - before['cpu']):.0f} tokens a CPU second; "
            f"{after['rss']:.0f} MiB (idle {idle['rss']:.0f}); "
            f"tasks, files, engine requests left: {left}"
        )
    return clean


@asynccontextmanager
async def process(kind, engine_port, **environment):
    """The port of a gateway or a relay, once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = __file__, "--serve", str(port), f"http://127.0.0.1:{engine_port}", kind
    child = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, env=os.environ | environment
    )
    try:
        for _ in range(150):
            await asyncio.sleep(0.2)
            try:
                await state_of(port)
                break
            except ConnectionError:
                pass
        yield port
    finally:
        if child.returncode is None:
            child.kill()
        await child.wait()


async def listen(engine):
    server = await asyncio.start_server(engine, "127.0.0.1", 0, backlog=4096)
    return server.sockets[0].getsockname()[1]


async def compare_costs(rounds):
    load = load_cost.InStep()
    engine_port = await listen(load.engine)
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        load_cost.unpack_release(folder)
        kinds = {load_cost.RELEASE: {"PYTHONPATH": folder}, "gateway": {}, "relay": {}}
        ports = {
            kind: await stack.enter_async_context(process(kind, engine_port, **environment))
            for kind, environment in kinds.items()
        }
        await load_cost.compare(load, ports, state_of, rounds)


async def run_part(part, options):
    """Whether all was well."""
    if part == "costs":
        await compare_costs(options.rounds)
        return True
    if part == "files":
        return await load_limits.most_streams()
    if part != "waves":
        return await load_limits.pauses(part, options.workers)
    load = Load(options)
    engine_port = await listen(load.engine)
    async with process("gateway", engine_port) as port:
        return await measure(load, port, engine_port)


async def main(options):
    async with asyncio.timeout(900):
        return [part for part in options.only or PARTS if not await run_part(part, options)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, help="the parts to run")
    parser.add_argument("--workers", type=int, default=1, help="for `prompt` and `history`")
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--tokens", type=int, default=20, help="in each stream")
    parser.add_argument("--rate", type=float, default=2, help="tokens a second in each stream")
    parser.add_argument("--ramp", type=float, default=6, help="seconds over which streams begin")
    parser.add_argument("--waves", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="of the comparison of costs")
    parser.add_argument("--serve", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))
    if options.serve:
        serve(int(options.serve[0]), *options.serve[1:])
    elif failed := uvloop.run(main(options)):
        raise SystemExit(f"wrong, too slow, or left something open: {', '.join(failed)}")
