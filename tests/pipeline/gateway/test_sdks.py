"""The official SDKs, over a socket, on every protocol."""

import json

import pytest

from support.clients import CLIENTS, FAILURES
from support.gateways import ANSWER, ARGUMENTS, CALLING, TEMPLATES, gateway, written

pytestmark = pytest.mark.parametrize("protocol", CLIENTS)
STREAMED_AND_NOT = (True, False)


@pytest.fixture
async def connect(protocol):
    clients = []

    def make(url, *key):
        clients.append(protocol(url, *key))
        return clients[-1]

    yield make
    for client in clients:
        await client.sdk.close()


@pytest.mark.parametrize("model", TEMPLATES)
async def test_a_two_turn_conversation_with_parallel_calls(connect, model):
    async with gateway(CALLING, ANSWER, CALLING, ANSWER, model=model) as (url, engine):
        for stream in STREAMED_AND_NOT:
            client = connect(url)
            first = await client.ask(stream)
            assert first[:2] == ("Two cities.", "Checking.")
            assert [(name, json.loads(text)) for _, name, text in first.calls] == [
                ("weather", a) for a in ARGUMENTS
            ]
            assert first.ending == client.endings[1]
            assert first.reasoning_tokens == len(engine.tokenizer.encode("Two cities."))

            client.answer([(first.calls[1][0], "rainy"), (first.calls[0][0], "sunny")])
            assert (await client.ask(stream))[:4] == ("Both known.", "Mild.", [], client.endings[0])
            assert engine.prompt(-1).startswith(engine.prompt(-2) + written(CALLING, model))
            assert "rainy" in engine.prompt(-1)


async def test_truncation_leaves_the_first_call_and_nothing_else_runnable(connect):
    async with gateway(CALLING) as (url, engine):
        limit = len(engine.tokenizer.encode(written(CALLING).partition("京")[0]))
        for stream in STREAMED_AND_NOT:
            client = connect(url)
            reply = await client.ask(stream, limit)
            assert reply.ending == client.endings[2]
            assert [json.loads(text) for *_, text in reply.calls] == ARGUMENTS[:1]


async def test_incremental_calls_arrive_and_a_cut_one_is_an_error(connect):
    async with gateway(CALLING, calls="incremental", keep_alive=0.001) as (url, engine):
        engine.delay = 0.001
        reply = await connect(url).ask(True)
        assert [json.loads(text) for *_, text in reply.calls] == ARGUMENTS
        limit = len(engine.tokenizer.encode(written(CALLING).partition("京")[0]))
        with pytest.raises(FAILURES):
            await connect(url).ask(True, limit)


async def test_a_turn_whose_only_call_failed_is_an_error(connect):
    async with gateway(written(CALLING).partition("Paris")[0]) as (url, _):
        for stream in STREAMED_AND_NOT:
            with pytest.raises(FAILURES, match="cut_call"):
                await connect(url).ask(stream)


async def test_an_engine_that_fails_midway_is_never_a_success(connect):
    causes = {
        "die": "connection",
        "eof": "finish reason",
        "error": "out of memory",
        "abort": "abort",
    }
    async with gateway(CALLING) as (url, engine):
        for engine.ending, cause in causes.items():
            for stream in STREAMED_AND_NOT:
                with pytest.raises(FAILURES, match=cause):
                    await connect(url).ask(stream)


async def test_an_engine_that_stalls(connect):
    async with gateway(CALLING, timeout=0.3) as (url, engine):
        engine.ending = "stall"
        for stream in STREAMED_AND_NOT:
            with pytest.raises(FAILURES, match="stalled"):
                await connect(url).ask(stream)


async def test_an_engine_that_refuses_gives_a_status(connect):
    async with gateway(ANSWER) as (url, engine):
        for engine.refusal, status in ((400, 400), (429, 429), (401, 502)):
            with pytest.raises(FAILURES, match="too long") as caught:
                await connect(url).ask(True)
            assert caught.value.status_code == status


async def test_keep_alives_do_not_disturb_the_sdk(connect):
    async with gateway(ANSWER, keep_alive=0.001) as (url, engine):
        engine.delay = 0.004
        assert (await connect(url).ask(True))[:2] == ("Both known.", "Mild.")


async def test_the_api_key(connect):
    async with gateway(ANSWER, api_key="sesame") as (url, _):
        assert (await connect(url, "sesame").ask(False)).content == "Mild."
        with pytest.raises(FAILURES) as caught:
            await connect(url, "wrong").ask(False)
        assert caught.value.status_code == 401
