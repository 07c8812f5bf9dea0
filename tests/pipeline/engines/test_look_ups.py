"""What an engine says of itself is kept. A failure is not, and a stall holds up nobody else."""

import asyncio
import json

import anyio
import httpx2
import pytest

from unspool.engines import EngineError, Sglang, Vllm
from unspool.engines.answers import Answers
from unspool.engines.engine import TurnGrammar

GRAMMAR = TurnGrammar("reasoning", False, {"from": "start"}, lambda _: {"from": "answer"})


def mocked(kind, pages, finishes=(), **options):
    """An engine whose look-ups get `pages` in turn, and the bodies that are posted to it."""
    bodies, finishes = [], list(finishes)

    def answer(request):
        if request.method == "GET":
            if isinstance(page := pages.pop(0), Exception):
                raise page
            return httpx2.Response(page) if type(page) is int else httpx2.Response(200, json=page)
        bodies.append(json.loads(request.content))
        choice = {"text": "Hm", "finish_reason": finishes.pop(0) if finishes else "stop"}
        event = f"data: {json.dumps({'choices': [choice]})}\n\n"
        return httpx2.Response(200, text=event, headers={"content-type": "text/event-stream"})

    client = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    return kind("http://127.0.0.1", client=client, **options), bodies


async def run(engine, **options):
    return [delta async for delta in engine.complete("Hi", **options)]


@pytest.mark.parametrize("failure", [401, 500, 503, httpx2.ReadTimeout(""), httpx2.ReadError("")])
async def test_a_failed_look_up_is_not_final(failure):
    engine, _ = mocked(Vllm, [failure, {"data": [{"max_model_len": 9}]}])
    assert [await engine.context_length() for _ in range(3)] == [None, 9, 9]

    engine, bodies = mocked(Vllm, [failure, {"version": "1"}], context_length=99)
    for _ in range(3):
        await run(engine, grammar=GRAMMAR)
    assert [body["response_format"] for body in bodies[1:]] == [{"from": "answer"}] * 3


async def test_the_trial_has_the_requests_salt_and_an_aborted_one_shows_nothing():
    engine, bodies = mocked(Vllm, [{"version": "1"}], ["abort"], context_length=99)
    options = {"grammar": GRAMMAR, "cache_salt": "a", "priority": 2}
    with pytest.raises(EngineError, match="trial"):
        await run(engine, **options)
    await run(engine, **options)
    assert [(body["cache_salt"], body["priority"]) for body in bodies] == [("a", 2)] * 3


async def test_nobody_waits_behind_a_stalled_question():
    answers, all_asking = Answers(patience=0.02), asyncio.Barrier(5)

    async def ask():
        await all_asking.wait()
        return 7

    with anyio.fail_after(5):
        assert await asyncio.gather(*(answers.get("q", ask) for _ in range(5))) == [7] * 5


async def test_threads_with_their_own_loops_share_one_question():
    answers, asked = Answers(patience=30), []

    async def ask():
        asked.append(True)
        await anyio.sleep(0.05)
        return 7

    threads = (asyncio.to_thread(anyio.run, answers.get, "q", ask) for _ in range(4))
    assert (await asyncio.gather(*threads), len(asked)) == ([7] * 4, 1)


@pytest.mark.parametrize(
    ("served", "model", "adapter"),
    [("m", "m:law", "law"), ("s3://m", "s3://m:law", "law"), ("m:7b", "m:7b", None)],
)
async def test_sglangs_own_route_keeps_the_adapter_and_the_salt(served, model, adapter):
    engine, bodies = mocked(Sglang, [{"data": [{"id": served}]}], model=model)
    await run(engine, stop=["END"], cache_salt="a", priority=2)
    outer = {"lora_path": adapter, "cache_salt": "a", "priority": 2}
    assert {name: bodies[0].get(name) for name in outer} == outer
    assert not outer.keys() & bodies[0]["sampling_params"].keys()
