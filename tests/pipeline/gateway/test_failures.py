"""What clients and operators learn when a request fails, and what they must not."""

import asyncio
import contextlib
import json

import httpx2
import pytest
import structlog
from starlette.responses import JSONResponse, Response

from support.gateways import ANSWER, gateway
from support.servers import free_port, serving
from unspool.cli import main
from unspool.engines import Vllm
from unspool.events import UsageError
from unspool.gateway import create_app
from unspool.gateway.app import Readiness

KEY = "sk-made-up-4711"
PATHS = ["/v1/chat/completions", "/v1/messages", "/v1/responses"]


@pytest.fixture
def log():
    capture = structlog.testing.LogCapture()
    structlog.configure(processors=[capture])
    yield capture.entries
    structlog.reset_defaults()


async def ask(url, path=PATHS[0], headers=None, **more):
    messages = [{"role": "user", "content": "my diagnosis"}]
    body = {"input": messages} if "responses" in path else {"messages": messages, "max_tokens": 99}
    async with httpx2.AsyncClient(trust_env=False) as client:
        return await client.post(url + path, json=body | more, headers=headers)


async def get(url):
    async with httpx2.AsyncClient(trust_env=False) as client:
        return await client.get(url)


@contextlib.asynccontextmanager
async def in_front_of(engine, login="", key=KEY, **options):
    async with serving(engine) as upstream:
        source = Vllm(upstream.replace("//", f"//{login}"), api_key=key)
        async with serving(create_app("kimi_k3", source, **options)) as url:
            yield url


def echoing(how):
    async def engine(scope, receive, send):
        headers = {name: value.decode() for name, value in scope["headers"]}
        said = f"out of memory {headers[b'authorization']} at {headers[b'host']} in my diagnosis"
        error = {"error": {"message": said}}
        last = {"choices": [{"text": "", "finish_reason": said}]} if how == "reason" else error
        events = "".join(f"data: {json.dumps(e)}\n\n" for e in ({"choices": [{"text": "a"}]}, last))
        reply = Response(events, media_type="text/event-stream")
        await (JSONResponse(error, 400) if how == "status" else reply)(scope, receive, send)

    return engine


@pytest.mark.parametrize("how", ["status", "event", "reason"])
@pytest.mark.parametrize("login", ["", "bob:hunter2@"])
async def test_what_an_engine_echoes_reaches_neither_client_nor_log(how, login, log):
    async with in_front_of(echoing(how), login, f" {KEY}\r\n") as url:
        told = [(await ask(url, p, stream=s)).text for p in PATHS for s in (False, True)]
    assert all("out of memory" in text and "127.0.0.1" not in text for text in told)
    for secret in (KEY, "hunter2", "Ym9iOmh1bnRlcjI"):
        assert secret not in f"{told}{log}"
    assert "diagnosis" not in str(log)
    if how != "reason":
        causes = [entry["cause"] for entry in log if entry["event"] == "engine failed"]
        assert ["out of memory" in cause for cause in causes] == [True] * 6


async def test_a_dead_engine_is_logged_with_its_cause_and_is_not_ready(log):
    port = free_port()
    async with serving(create_app("kimi_k3", Vllm(f"http://127.0.0.1:{port}"))) as url:
        reply, ready = await ask(url), await get(url + "/ready")
        metrics = (await get(url + "/metrics")).text
    assert (reply.status_code, ready.status_code) == (502, 503)
    assert str(port) not in reply.text + ready.text
    assert "unspool_time_to_first_token_seconds_count 0.0" in metrics
    causes = {entry["event"]: entry.get("root_cause") for entry in log}
    assert "refused" in causes["engine failed"]
    assert "refused" in causes["engine not ready"]


@pytest.mark.parametrize(
    ("health", "models", "ready"),
    [(200, 200, 200), (404, 200, 200), (200, 404, 200), (500, 200, 503), (200, 401, 503)],
)
async def test_readiness_asks_the_engine_and_needs_no_key(health, models, ready):
    async def engine(scope, receive, send):
        await Response("", health if scope["path"] == "/health" else models)(scope, receive, send)

    async with in_front_of(engine, api_key="sesame") as url:
        assert (await get(url + "/ready")).status_code == ready


async def test_readiness_has_one_deadline_for_all_its_questions(log):
    async def engine(scope, receive, send):
        await asyncio.sleep(0.3)  # each answer alone would be in time
        await Response("")(scope, receive, send)

    async with serving(engine) as url:
        readiness = Readiness(Vllm(url), timeout=0.5)
        replies = await asyncio.gather(*(readiness.answer(None) for _ in range(3)))
    assert [reply.status_code for reply in replies] == [503] * 3
    assert "did not answer in 0.5 seconds" in str(log)


async def test_refusals_outside_the_protocols_are_counted():
    async with gateway(ANSWER, api_key="sesame") as (url, _):
        for path in ("/v1/models", "/metrics", "/nowhere", PATHS[0]):
            await get(url + path)
        async with httpx2.AsyncClient(trust_env=False) as client:
            metrics = (await client.get(url + "/metrics", headers={"x-api-key": "sesame"})).text
    for status, count in [(401, 2), (404, 1), (405, 1)]:
        assert f'unspool_requests_total{{protocol="none",status="{status}"}} {count}.0' in metrics


async def test_each_refusal_leaves_a_line_with_no_key_and_no_text(log):
    right = {"x-api-key": "sesame"}
    async with gateway(ANSWER, api_key="sesame\n") as (url, _):
        assert (await ask(url, headers=right)).status_code == 200
        await ask(url, headers={"x-api-key": "guessed"})
        await get(url + "/metrics")
        await get(url + "/sesame")
        await ask(url, headers=right, messages=[{"role": "my diagnosis", "content": ""}])
    refusals = [entry for entry in log if entry["event"] == "request refused"]
    assert [entry["status"] for entry in refusals] == [401, 401, 404, 400]
    assert "role" in refusals[-1]["reason"]
    assert not any(word in str(log) for word in ("sesame", "guessed", "diagnosis"))


@pytest.mark.parametrize("key", ["", " \n", "a\nb", "a\x1bb"])
def test_an_unusable_api_key_is_refused_at_start_up(key):
    with pytest.raises(UsageError, match="the API key"):
        create_app("kimi_k3", Vllm("http://127.0.0.1:1"), api_key=key)


def test_an_empty_key_variable_stops_the_command(monkeypatch, capsys, log):
    monkeypatch.setenv("UNSPOOL_API_KEY", "")
    monkeypatch.setattr("uvicorn.Server.run", lambda *_, **__: pytest.fail("it started"))
    command = "serve --model kimi_k3 --engine vllm --upstream http://127.0.0.1:1"
    assert main(command.split()) == 2
    assert "the API key is empty" in capsys.readouterr().err


async def test_a_log_that_cannot_be_written_fails_no_request(log):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    structlog.configure(processors=[full_disk])
    async with gateway(ANSWER) as (url, _):
        assert (await ask(url)).status_code == 200
        assert (await ask(url, stream=True)).text.endswith("[DONE]\n\n")
        assert (await ask(url, messages=7)).status_code == 400


async def test_a_crash_is_logged_by_its_place_and_not_by_its_words(log, monkeypatch):
    def crash(self, body, model):
        raise KeyError(body["messages"][0]["content"])

    monkeypatch.setattr("unspool.wire.chat_reader.Chat.read", crash)
    async with gateway(ANSWER) as (url, _):
        assert (await ask(url)).status_code == 500
    [entry] = log
    assert (entry["cause"], "in crash" in entry["traceback"]) == ("KeyError", True)
    assert "diagnosis" not in str(entry)
