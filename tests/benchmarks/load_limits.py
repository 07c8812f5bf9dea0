"""`unspool serve` at its limits: the largest requests beside a stream, and the most streams."""

import asyncio
import json
import random
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from itertools import pairwise
from pathlib import Path

MOST_DELAY, STREAMS, SOFT_FILES = 0.3, 2048, 1024
TURNS = (
    "{% for m in messages %}LOOK<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LOOK_AHEAD = "{% for later in messages[loop.index:] %}{% if later.x %}x{% endif %}{% endfor %}"
"""Gemma 4's template, among others, looks through the history for each message."""


class Engine:
    """Keeps a short prompt's stream open, with a token at each interval. Ends the others."""

    def __init__(self, interval):
        self.interval, self.open = interval, 0

    async def __call__(self, reader, writer):
        with suppress(ConnectionError, RuntimeError, EOFError, asyncio.CancelledError):
            head = await reader.readuntil(b"\r\n\r\n")
            if head.startswith(b"GET"):
                writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                return writer.close()
            size = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
            await reader.readexactly(size)
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
            self.open += 1
            while size < 2000 and not (reader.at_eof() or writer.is_closing()):
                writer.write(b'data: {"choices":[{"text":"a","token_ids":[66]}]}\n\n')
                await asyncio.sleep(self.interval)
            self.open -= 1
            writer.write(b'data: {"choices":[{"text":"","finish_reason":"stop"}]}\n\n')
        return writer.close()


def say(*texts, **more):
    messages = [
        {"role": ("assistant", "user")[(len(texts) - i) % 2], "content": text}
        for i, text in enumerate(texts)
    ]
    return json.dumps({"messages": messages, **more}).encode()


async def send(port, body):
    """The status, and the open connection."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n"
    head += f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
    writer.write(head.encode() + body)
    return int((await reader.readline()).split()[1]), reader, writer


@asynccontextmanager
async def served(engine, *options, **popen):
    server = await asyncio.start_server(engine, "127.0.0.1", 0, backlog=4096)
    upstream = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = f"-m unspool serve --engine vllm --upstream {upstream} --port {port}".split()
    child = await asyncio.create_subprocess_exec(
        sys.executable,
        *command,
        "--shutdown-timeout=1",
        *options,
        stderr=subprocess.DEVNULL,
        **popen,
    )
    try:
        for _ in range(150):
            await asyncio.sleep(0.2)
            with suppress(ConnectionError):
                (await send(port, b"{}"))[2].close()
                break
        yield port
    finally:
        child.terminate()
        await child.wait()
        server.close()


def save_tokenizer(folder, words):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer, level = Tokenizer(models.BPE()), pre_tokenizers.ByteLevel
    tokenizer.pre_tokenizer, tokenizer.decoder = level(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=level.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([" ".join(words)], trainer)
    tokenizer.save(f"{folder}/tokenizer.json")
    Path(folder, "tokenizer_config.json").write_text('{"eos_token": "<|im_end|>"}')


async def longest_pause(port, name, body, statuses):
    _, reader, stream = await send(port, say("hi", stream=True))
    times = [time.monotonic()]

    async def watch():
        while await reader.read(2**16):
            times.append(time.monotonic())

    watching = asyncio.create_task(watch())
    status, answer, writer = await send(port, body)
    await answer.read()
    took = time.monotonic() - times[0]
    await asyncio.sleep(0.3)
    pause = max(b - a for a, b in pairwise([*times, time.monotonic()]))
    watching.cancel()
    stream.close()
    writer.close()
    print(
        f"{name}, {len(body) / 1e6:.1f} MB: {status} in {took:.1f} s; "
        f"another stream's longest pause {pause:.2f} s"
    )
    return status in statuses and pause < MOST_DELAY


async def pauses(part, workers):
    """Whether each large request held up a stream of 100 tokens a second only briefly."""
    from unspool.gateway.request_limits import MAX_MESSAGES

    choices = random.Random(0).choices
    words = ["".join(choices("etaoinshrdlu", k=2 + i % 7)) for i in range(3000)]

    def prose(size):
        return " ".join(choices(words, k=size // 6))

    if part == "prompt":
        text = prose(10**7)
        plain = {"a prompt": say(text), "one that quotes a control token": say(text + "<|im_end|>")}
        templates = [("", plain, [200])]
    else:
        history = say(*(prose(780) for _ in range(MAX_MESSAGES)))
        templates = [
            ("", {f"{MAX_MESSAGES:,} messages": history}, [200]),
            (LOOK_AHEAD, {"the same with a quadratic template": history}, [200, 400]),
        ]
    results = []
    with tempfile.TemporaryDirectory() as folder:
        save_tokenizer(folder, words)
        for look, bodies, statuses in templates:
            options = "--model=hermes", f"--tokenizer={folder}", f"--workers={workers}"
            async with served(
                Engine(0.01), *options, "--template", TURNS.replace("LOOK", look)
            ) as port:
                results += [await longest_pause(port, *case, statuses) for case in bodies.items()]
    return all(results)


async def most_streams():
    """Whether all the streams are held at once from the usual limit, and one more gets a 503."""

    def lower_the_limit():
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (SOFT_FILES, hard))

    engine, body, opened = Engine(5), say("hi", stream=True), []
    async with served(engine, "--model=kimi_k3", preexec_fn=lower_the_limit) as port:
        for _ in range(STREAMS // 64):
            opened += await asyncio.gather(*(send(port, body) for _ in range(64)))
        statuses, held = Counter(status for status, _, _ in opened), engine.open
        opened.append(await send(port, body))
        for _, _, writer in opened:
            writer.close()
    print(
        f"from a soft limit of {SOFT_FILES} files: statuses {dict(statuses)}, "
        f"{held} streams at once; the next gets {opened[-1][0]}"
    )
    return statuses[200] == held == STREAMS and opened[-1][0] == 503
