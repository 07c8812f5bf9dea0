"""Engines that send garbage, break off or stall, through each HTTP client."""

import asyncio
import gzip
import json
import re
from contextlib import asynccontextmanager

import anyio
import httpx2
import pytest

from support.servers import free_port, serving
from support.vocabularies import stand_in
from unspool.engines import EngineError, Vllm
from unspool.gateway import create_app

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
CHUNKED = HEAD[:-2] + b"transfer-encoding: chunked\r\n\r\n"
ASK = {"messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": "none"}


def event(text="a", usage=None, **choice):
    chunk = {"choices": [{"text": text, **choice}], "usage": usage}
    return b"data: %b\n\n" % json.dumps(chunk).encode()


def chunked(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


END = event("", finish_reason="stop")
GARBAGE = {
    "ids": (HEAD + event(token_ids=7), "token ids"),
    "negative id": (HEAD + event(token_ids=[-1]), "token ids"),
    "huge id": (HEAD + event(token_ids=[10**30]), "token ids"),
    "text": (HEAD + event(["a"]), "not a string"),
    "deep": (HEAD + b"data: " + b"[" * 100_000 + b"\n\n", "nested too deeply"),
    "deep field": (HEAD + b'data: {"x":' + b"[" * 100_000 + b"\n\n", "nested too deeply"),
    "utf-8": (HEAD + b'data: {"choices":[{"text":"\xff"}]}\n\n', "utf-8"),
    "usage": (HEAD + event(usage="many"), "not shaped"),
    "count": (HEAD + event(usage={"prompt_tokens": "7"}), "usage"),
    "huge count": (HEAD + event(usage={"prompt_tokens": 10**400}), "usage"),
    "logprob": (HEAD + event(logprobs={"tokens": ["a"], "token_logprobs": [[]]}), "logprobs"),
    "html": (b"HTTP/1.1 200 OK\r\ncontent-type: text/html\r\n\r\n<p>", "no event stream"),
    "not http": (b"SSH-2.0\r\n\r\n", "not HTTP"),
    "bad chunking": (CHUNKED + b"zz\r\n", "not HTTP"),
    "redirect": (b"HTTP/1.1 307 Moved\r\nlocation: /x\r\n\r\n", "307"),
}


@asynccontextmanager
async def engine(*parts):
    """It sends bytes, and waits for events."""

    async def answer(reader, writer):
        try:
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            for part in parts:
                writer.write(part) if isinstance(part, bytes) else await part.wait()
        finally:
            writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.fixture(params=["aiohttp", "httpx2"])
async def options(request):
    if request.param == "aiohttp":
        yield {"context_length": 4096}
    else:
        async with httpx2.AsyncClient(trust_env=False) as client:
            yield {"context_length": 4096, "client": client}


async def texts(url, **options):
    return [delta.text async for delta in Vllm(url, **options).complete("Hi")]


@pytest.mark.parametrize("name", GARBAGE)
async def test_garbage_is_an_engine_error(name, options):
    reply, cause = GARBAGE[name]
    async with engine(reply + END) as url:
        with pytest.raises(EngineError, match=cause):
            await texts(url, **options)


async def post(upstream, body, **options):
    app = create_app("kimi_k3", Vllm(upstream, context_length=4096), **options)
    async with serving(app) as url, httpx2.AsyncClient(trust_env=False) as client:
        return await client.post(url + "/v1/chat/completions", json=body)


@pytest.mark.parametrize("name", ["ids", "deep", "huge count"])
async def test_garbage_is_a_502_with_a_cause(name):
    reply, cause = GARBAGE[name]
    async with engine(reply + END) as url:
        response = await post(url, ASK)
    assert response.status_code == 502
    assert cause in response.json()["error"]["message"]


async def test_an_id_outside_the_vocabulary_is_no_500():
    logprobs = {"tokens": ["a"], "token_logprobs": [-1]}
    async with engine(HEAD + event(token_ids=[2**31], logprobs=logprobs) + END) as url:
        response = await post(url, ASK | {"logprobs": True}, tokenizer=stand_in("kimi_k3"))
    assert response.status_code in (200, 502)


async def test_output_in_the_same_read_as_garbage_is_sent_before_the_error():
    async with engine(HEAD + event("kept") + b"data: {\n\n") as url:
        response = await post(url, ASK | {"stream": True})
    assert re.search(r'(?s)"content":"kept".*cannot be read', response.text)


async def test_one_read_is_one_write_that_waits_for_no_other():
    bodies, written = [], asyncio.Event()
    # The last delta of the read gives no output, since it may begin a marker.
    async with engine(HEAD + event("a") + event("b") + event("<|"), written, END) as upstream:
        app = create_app("kimi_k3", Vllm(upstream, context_length=4096))

        async def watched(scope, receive, send):
            async def note(message):
                if message.get("body"):
                    bodies.append(message["body"])
                    written.set()
                await send(message)

            await app(scope, receive, note)

        async with serving(watched) as url, httpx2.AsyncClient(trust_env=False) as client:
            await client.post(url + "/v1/chat/completions", json=ASK | {"stream": True})
    assert re.findall(rb'"content":"(\w+)"', bodies[0]) == [b"ab"]


async def test_middleware_that_is_added_to_the_gateway_gets_every_write():
    def shouting(app):
        async def wrapped(scope, receive, send):
            async def shout(message):
                await send(message | {"body": message.get("body", b"").upper()})

            await app(scope, receive, shout)

        return wrapped

    async with engine(HEAD + event("quiet") + END) as upstream:
        app = create_app("kimi_k3", Vllm(upstream, context_length=4096))
        app.add_middleware(shouting)
        async with serving(app) as url, httpx2.AsyncClient(trust_env=False) as client:
            response = await client.post(url + "/v1/chat/completions", json=ASK | {"stream": True})
    assert "QUIET" in response.text


async def test_what_came_before_a_break_reaches_a_slow_reader(options):
    started = asyncio.Event()
    async with engine(CHUNKED + chunked(event("a")), started, chunked(event("b") + END)) as url:
        deltas = Vllm(url, **options).complete("Hi")
        await anext(deltas)
        started.set()
        await asyncio.sleep(0.05)
        assert [delta.text async for delta in deltas] == ["b", ""]


@pytest.mark.parametrize("compressed", [False, True])
async def test_a_reader_that_falls_far_behind_gets_everything(compressed, options):
    """The client pauses its socket when its buffer is full, and must take it up again."""
    events = [event("x" * 1000)] * 3000 + [END]
    head, body = CHUNKED, b"".join(map(chunked, events))
    if compressed:
        head = CHUNKED[:-2] + b"content-encoding: gzip\r\n\r\n"
        body = chunked(gzip.compress(b"".join(events)))
    async with engine(head + body + chunked(b"")) as url:
        deltas = Vllm(url, timeout=5, **options).complete("Hi")
        await anext(deltas)
        await asyncio.sleep(0.1)
        assert len([delta async for delta in deltas]) == 3000


async def test_nothing_after_done_is_read(options):
    over = asyncio.Event()
    async with engine(HEAD + event() + END + b"data: [DONE]\n\ndata: {\n\n", over) as url:
        assert await texts(url, timeout=5, **options) == ["a", ""]
        over.set()


@pytest.mark.parametrize("sent", [b"", HEAD + event()])
async def test_silence_is_a_504(sent, options):
    async with engine(sent, over := asyncio.Event()) as url:
        with pytest.raises(EngineError, match="stalled") as caught:
            await texts(url, timeout=0.1, **options)
        over.set()
    assert caught.value.status == 504


async def test_a_failure_to_connect_names_its_cause_and_no_address(options):
    with pytest.raises(EngineError) as caught:
        await texts(f"http://127.0.0.1:{free_port()}", api_key="secret", **options)
    assert str(caught.value) == "the connection to the engine failed: connection refused"
    assert caught.value.__cause__ is not None


async def test_what_json_allows_and_msgspec_does_not_is_read():
    logprobs = {"tokens": ["a"], "token_logprobs": [float("-inf")]}
    async with engine(HEAD + event("\ud83d") + event(logprobs=logprobs) + END) as url:
        assert await texts(url, context_length=4096) == ["\ud83d", "a", ""]


async def test_trio_reads_an_engine():
    async with engine(HEAD + event() + END) as url:
        read = lambda: texts(url, context_length=4096)  # noqa: E731
        assert await asyncio.to_thread(anyio.run, read, backend="trio") == ["a", ""]


async def test_broken_framing_midway_is_no_stall(options):
    started = asyncio.Event()
    async with engine(CHUNKED + chunked(event()), started, b"zz\r\n") as url:
        deltas = Vllm(url, timeout=3, **options).complete("Hi")
        await anext(deltas)
        started.set()
        with pytest.raises(EngineError, match="not HTTP"):
            await anext(deltas)
