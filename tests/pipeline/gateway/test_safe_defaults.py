"""Who may use a gateway with no key, and what a client learns of reasoning and of limits."""

import base64
import os
from functools import partial

import anthropic
import httpx2
import openai
import pytest
import uvicorn

from support.gateways import ANSWER, gateway, written
from support.servers import serving
from unspool import RequestError, UsageError
from unspool.cli import main, serve, serve_workers
from unspool.events import Finish
from unspool.wire import MessagesEncoder
from unspool.wire.messages_reader import Messages
from unspool.wire.responses_reader import Responses
from unspool.wire.sealing import SECRET_VARIABLE, Seal

HI = [{"role": "user", "content": "Hi"}]
ASK = {"model": "m", "max_tokens": 99, "messages": HI}
SERVE = ["serve", "--replay", "docs/examples/demo.jsonl"]


@pytest.fixture
def started(monkeypatch):
    """What `unspool serve` would have uvicorn run. Nothing listens."""
    configs = []
    monkeypatch.setattr(os, "environ", {"WEB_CONCURRENCY": "2"})
    monkeypatch.setattr(serve, "calm_the_collector", lambda: None)
    monkeypatch.setattr(serve, "configure_log", lambda: None)
    config = partial(uvicorn.Config, log_config=None)
    monkeypatch.setattr(uvicorn, "Config", config)
    monkeypatch.setattr(uvicorn, "run", lambda *a, **k: configs.append(config(*a, **k)))
    monkeypatch.setattr(serve_workers, "run_workers", configs.append)
    return configs


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0", "192.0.2.1"])
def test_beyond_loopback_needs_a_key_or_the_flag(host, started, capsys):
    assert main([*SERVE, "--host", host]) == 2
    assert "--api-key" in capsys.readouterr().err
    assert not started
    assert main([*SERVE, "--host", host, "--api-key", "k"]) == 0
    assert main([*SERVE, "--host", host, "--allow-anyone-without-key"]) == 0


def test_web_concurrency_is_ignored_and_workers_share_a_secret(started):
    main(SERVE)
    main([*SERVE, "--workers", "3"])
    assert [config.workers for config in started] == [1, 3]
    assert len(os.environ[SECRET_VARIABLE]) == 64


async def test_with_no_key_only_local_names_are_served(started):
    main(SERVE)
    async with serving(started[0].app) as url, httpx2.AsyncClient(trust_env=False) as http:
        for status, names in [
            (200, ["localhost:1", "LOCALHOST", "127.0.0.1", "[::1]:80", "app.localhost"]),
            (403, ["site.example", "localhost.site.example", "127.0.0.1.example", "[", "0.0.0.0"]),
        ]:
            for name in names:
                for headers in ({"Host": name}, {"Origin": f"http://{name}"}):
                    assert (
                        await http.get(f"{url}/v1/models", headers=headers)
                    ).status_code == status
        refused = await http.post(f"{url}/v1/messages", json=ASK, headers={"Origin": "null"})
    assert refused.json()["error"]["type"] == "permission_error"


def reasoning_from(signature):
    block = {"type": "thinking", "thinking": "", "signature": signature}
    messages = [*HI, {"role": "assistant", "content": [block]}, *HI]
    return Messages().read({"messages": messages}, "m").chat["messages"][1]["reasoning"]


def test_only_the_same_secret_reads_a_signature(monkeypatch):
    monkeypatch.setenv(SECRET_VARIABLE, "a" * 32)
    sealed = Seal().close("The code is 4711.")
    assert reasoning_from(sealed) == "The code is 4711."
    assert reasoning_from(sealed[:-8]) == reasoning_from("é") == reasoning_from("AAAA") == ""
    monkeypatch.setenv(SECRET_VARIABLE, "b" * 32)
    assert reasoning_from(sealed) == ""
    monkeypatch.setenv(SECRET_VARIABLE, "short")
    with pytest.raises(UsageError, match=SECRET_VARIABLE):
        Seal()


def test_an_unencrypted_signature_in_a_saved_conversation_is_read():
    assert reasoning_from("dW5zcG9vbDp0ZXh0SG0u") == "Hm."
    assert reasoning_from("dW5zcG9vbDp0ZXh0SG0!") == ""


async def both_ways(url, **fields):
    async with anthropic.AsyncAnthropic(base_url=url, api_key="k", max_retries=0) as sdk:
        async with sdk.messages.stream(**ASK | fields) as stream:
            streamed = await stream.get_final_message()
        return streamed, await sdk.messages.create(**ASK | fields)


async def test_omitted_thinking_is_not_in_the_signature():
    async with gateway(ANSWER) as (url, _):
        for reply in await both_ways(url, thinking={"type": "adaptive", "display": "omitted"}):
            assert b"Both known" not in base64.b64decode(reply.content[0].signature)
            assert reasoning_from(reply.content[0].signature) == "Both known."


async def test_disabled_thinking_is_not_shown_by_a_model_that_always_thinks():
    template = "{% for m in messages %}{{ m.content }}{% endfor %}<think>"
    async with gateway("Hm.</think>Mild.", model="minimax_m2", template=template) as (url, _):
        for reply in await both_ways(url, thinking={"type": "disabled"}):
            assert [(block.type, block.text) for block in reply.content] == [("text", "Mild.")]
        assert (await both_ways(url))[0].content[0].thinking == "Hm."


async def test_no_tokens_only_warm_the_cache():
    async with gateway(ANSWER) as (url, engine):
        for reply in await both_ways(url, max_tokens=0):
            assert (reply.content, reply.stop_reason) == ([], "max_tokens")
            assert reply.usage.output_tokens == 0
        assert "Hi" in engine.prompt(-1)


@pytest.mark.parametrize(
    ("limit", "word"), [(54, "max_tokens"), (55, "model_context_window_exceeded")]
)
def test_a_full_window_has_its_own_word(limit, word):
    encoder = MessagesEncoder("m", max_tokens=limit)
    encoder.note_prompt(10, lambda: 64)
    encoder.feed([Finish("length")])
    assert encoder.finish()[-2]["delta"]["stop_reason"] == word


@pytest.mark.parametrize(("status", "word"), [(503, "overloaded_error"), (504, "timeout_error")])
def test_an_error_has_one_type_before_and_within_a_stream(status, word):
    [event] = MessagesEncoder("m").fail("No.", "engine_error", status)
    assert event == Messages().error(status, "No.", None, None)
    assert event["error"]["type"] == word


async def test_the_start_counts_the_prompt_and_other_routes_fit_anthropics_types():
    async with (
        gateway(ANSWER) as (url, _),
        anthropic.AsyncAnthropic(
            base_url=url, api_key="k", _strict_response_validation=True
        ) as sdk,
    ):
        start, *_ = [event async for event in await sdk.messages.create(**ASK, stream=True)]
        counted = await sdk.messages.count_tokens(model="m", messages=HI)
        assert start.message.usage.input_tokens == counted.input_tokens > 0
        assert (await sdk.models.retrieve("m")).lifecycle == "active"
        with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
            await sdk.messages.batches.list()


async def test_encrypted_content_alone_brings_the_reasoning_back():
    ask = {"model": "m", "include": ["reasoning.encrypted_content"]}
    async with (
        gateway(ANSWER) as (url, engine),
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0) as sdk,
    ):
        events = [event async for event in await sdk.responses.create(input=HI, stream=True, **ask)]
        for reply in (events[-1].response, await sdk.responses.create(input=HI, **ask)):
            thought, answer = reply.output
            item = {"type": "reasoning", "encrypted_content": thought.encrypted_content}
            await sdk.responses.create(input=[*HI, item, answer, *HI], **ask)
            assert written(ANSWER) in engine.prompt(-1)


@pytest.mark.parametrize("item", [{"type": "item_reference", "id": "rs_1"}, {"id": "rs_1"}])
def test_a_reference_is_refused_with_its_remedy(item):
    with pytest.raises(RequestError, match="set store to false"):
        Responses().read({"input": [*HI, item]}, "m")
