"""What a streamed chunk costs through `unspool.http_client`, beside the OpenAI SDK alone.

A stand-in transport gives one chunk a read, from memory, so no network hides the difference.
Each round writes a new output, and times the two clients on it in a random order.
"""

import asyncio
import json
import random
import string
import time
from statistics import median

import httpx2
import openai

import unspool

ROUNDS, WARM_UP, WORDS = 9, 1, 2000
MODEL = "qwen/qwen3-8b"
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
REQUEST = {
    "model": MODEL,
    "messages": [{"role": "user", "content": "Write."}],
    "tools": [{"type": "function", "function": {"name": "write", "parameters": SCHEMA}}],
    "stream": True,
}


def words(rng):
    endings = [""] * 20 + [",", ".", ".\n\n"]
    spelled = (
        "".join(rng.choices(string.ascii_lowercase, k=rng.randint(1, 8))) for _ in range(WORDS)
    )
    return [f" {word}{rng.choice(endings)}" for word in spelled]


def arguments(texts):
    return ['{"text": "', *(json.dumps(text)[1:-1] for text in texts), '"}']


def answer(texts):
    return [{"content": text} for text in texts]


def reasoning(texts):
    return [*({"reasoning": text} for text in texts), {"content": "Done."}]


def given_call(texts):
    start = {"id": "call_1", "type": "function", "function": {"name": "write", "arguments": ""}}
    entries = [start, *({"function": {"arguments": piece}} for piece in arguments(texts))]
    return [{"tool_calls": [{"index": 0, **entry}]} for entry in entries]


def leaked_reasoning(texts):
    return answer(["<think>", *texts, "</think>", "Done."])


def leaked_call(texts):
    opening = ["<tool_call>", '\n{"name": "write", "arguments": ']
    return answer([*opening, *arguments(texts), "}\n", "</tool_call>"])


WORKLOADS = {
    "An answer": answer,
    "An answer of 20 words, where the request's own cost shows": lambda texts: answer(texts[:20]),
    "A reasoning field": reasoning,
    "The provider's own call": given_call,
    "Leaked reasoning": leaked_reasoning,
    "A leaked call": leaked_call,
}


def events_of(deltas):
    head = {"id": "gen-1", "object": "chat.completion.chunk", "created": 1, "model": MODEL}
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"delta": {}, "finish_reason": "stop"})
    chunks = (json.dumps(head | {"choices": [{"index": 0, **choice}]}) for choice in choices)
    return [f"data: {data}\n\n".encode() for data in (*chunks, "[DONE]")]


class Provider(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    events = ()

    def __iter__(self):
        yield from self.events

    async def __aiter__(self):
        for event in self.events:
            yield event

    def respond(self, request):
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=self)


async def seconds(client, count):
    began = time.process_time()
    if isinstance(client, openai.OpenAI):
        chunks = list(client.chat.completions.create(**REQUEST))
    else:
        chunks = [chunk async for chunk in await client.chat.completions.create(**REQUEST)]
    taken = time.process_time() - began
    assert len(chunks) == count
    assert chunks[-1].choices[0].finish_reason
    return taken


async def compare(sdk, plain, ours, workload):
    """Microseconds a chunk with the SDK alone, and the median of the rounds' ratios."""
    provider, rng = Provider(), random.Random()
    transport = httpx2.MockTransport(provider.respond)
    alone, cleaned = (
        sdk(base_url="http://provider.test", api_key="none", http_client=make(transport=transport))
        for make in (plain, ours)
    )
    costs, ratios = [], []
    for _ in range(WARM_UP + ROUNDS):
        provider.events = events_of(workload(words(rng)))
        count = len(provider.events) - 1
        taken = {client: await seconds(client, count) for client in rng.sample([alone, cleaned], 2)}
        costs.append(taken[alone] / len(provider.events) * 1e6)
        ratios.append(taken[cleaned] / taken[alone])
    return median(costs[WARM_UP:]), median(ratios[WARM_UP:])


async def main():
    print("| The chunks hold | SDK alone, µs a chunk | `http_client` | `async_http_client` |")
    print("|---|--:|--:|--:|")
    for name, workload in WORKLOADS.items():
        cost, ratio = await compare(openai.OpenAI, httpx2.Client, unspool.http_client, workload)
        _, async_ratio = await compare(
            openai.AsyncOpenAI, httpx2.AsyncClient, unspool.async_http_client, workload
        )
        print(f"| {name} | {cost:.0f} | {ratio:.2f} | {async_ratio:.2f} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
