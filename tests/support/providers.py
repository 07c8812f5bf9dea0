"""A hosted provider's chat completions, and a way to send them through `unspool.http_client`."""

import json

import httpx2
import openai

import unspool

URL = "http://provider.test/v1"
MODEL = "qwen/qwen3-8b"
HEAD = {"id": "gen-1", "object": "chat.completion.chunk", "created": 1, "model": MODEL}
SSE = {"content-type": "text/event-stream"}
DONE = b"data: [DONE]\n\n"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
ASKED = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}], "tools": TOOLS}
LEAK = '<think>Hm.</think>Wait.<tool_call>{"name": "weather", '
LEAK += '"arguments": {"city": "Köln"}}</tool_call>'


def chunk(reason=None, index=0, beside=None, **delta):
    choice = {"index": index, "delta": delta, "finish_reason": reason, **(beside or {})}
    return {**HEAD, "choices": [choice]}


def whole(reason="stop", beside=None, **message):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return {**HEAD, "object": "chat.completion", "choices": [choice | (beside or {})]}


def call(arguments, name="weather", id="c1", **others):
    function = {"name": name, "arguments": arguments}
    return {"id": id, "type": "function", "function": function, **others}


def more(arguments, index=0, **others):
    return chunk(tool_calls=[{"index": index, "function": {"arguments": arguments}, **others}])


def sse(*chunks):
    events = (c if isinstance(c, bytes) else b"data: %b\n\n" % dumps(c) for c in chunks)
    return b"".join(events)


def dumps(value):
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def spelled(text, size=3, field="content"):
    return [chunk(**{field: text[at : at + size]}) for at in range(0, len(text), size)]


class Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Gives its blocks, and raises any that is an exception."""

    def __init__(self, *blocks):
        self.blocks, self.read, self.closed = blocks, 0, False

    def __iter__(self):
        for block in self.blocks:
            if isinstance(block, Exception):
                raise block
            self.read += 1
            yield block

    async def __aiter__(self):
        for block in self:
            yield block

    def close(self):
        self.closed = True

    async def aclose(self):
        self.closed = True


def provider(body, headers=SSE, status=200):
    """A transport that answers with a whole completion, bytes or a `Body`."""
    if isinstance(body, dict):
        body, headers = dumps(body), {"content-type": "application/json"}
    stream = Body(body) if isinstance(body, bytes) else body
    return httpx2.MockTransport(lambda _: httpx2.Response(status, headers=headers, stream=stream))


def through(body, asked=ASKED, headers=SSE, **options):
    with unspool.http_client(transport=provider(body, headers), **options) as client:
        return client.post(f"{URL}/chat/completions", json=asked)


def sdk(body, **options):
    client = unspool.http_client(transport=provider(body), **options)
    return openai.OpenAI(base_url=URL, api_key="sk-key", http_client=client, max_retries=0)


def async_sdk(body, **options):
    client = unspool.async_http_client(transport=provider(body), **options)
    return openai.AsyncOpenAI(base_url=URL, api_key="sk-key", http_client=client, max_retries=0)


def chunks_of(response):
    lines = response.content.splitlines()
    return [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]


def joined(chunks, field="content", index=0):
    """A text, or the list of calls, over all chunks."""
    choices = [c for chunk in chunks for c in chunk.get("choices", ()) if c["index"] == index]
    pieces = [piece for c in choices if (piece := c["delta"].get(field) or c.get(field))]
    if field in ("tool_calls", "reasoning_details"):
        return [item for piece in pieces for item in piece]
    return "".join(pieces)
