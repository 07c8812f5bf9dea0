"""A gateway that is told only where its engine is, and set-ups that do not fit the engine."""

import asyncio
import contextlib
import json
import re
from functools import partial

import httpx2
import pytest
import structlog
from starlette.requests import Request
from starlette.responses import JSONResponse

from support import tool
from support.servers import ScriptedEngine, eventually, serving
from support.vocabularies import byte_level
from unspool import UsageError
from unspool.cli import main
from unspool.engines import EngineError, LlamaServer, Sglang, Vllm, find_engine
from unspool.gateway import create_app
from unspool.model.served import SetupCheck, load_served
from unspool.tokenizers.adapt import tokenizer_of

CONTROL = ("<s>", "<|im_start|>", "<|im_end|>", "<tools>")
USER_DEFINED = ("<tool_call>", "</tool_call>")
"""llama-server finds these in a text even if it is told to parse no special tokens."""
BACKEND = byte_level(CONTROL + USER_DEFINED)
TOKENIZER = tokenizer_of(BACKEND)
TEMPLATE = """\
{% if tools %}<|im_start|>system\n<tools>{{ tools | tojson }}<|im_end|>\n{% endif %}\
{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}\
{% for c in m.tool_calls or [] %}<tool_call>\n{"name": "{{ c.function.name }}", \
"arguments": {{ c.function.arguments | tojson }}}\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}\
{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"""
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Paris"}}\n</tool_call>'
OWNERS = {LlamaServer: "llamacpp", Vllm: "vllm", Sglang: "sglang"}


class Server(ScriptedEngine):
    """An engine that also says what it is, and tokenizes."""

    def __init__(self, kind=LlamaServer, output="Mild.", **entry):
        super().__init__(TOKENIZER, output)
        self.entry = {"id": "m", "owned_by": OWNERS[kind], **entry}
        self.entry["meta"] = {"n_vocab": BACKEND.get_vocab_size()}
        props = {"chat_template": TEMPLATE, "bos_token": "<s>", "eos_token": "<|im_end|>"}
        self.pages = {"/v1/models": {"data": [self.entry]}, "/health": {}, "/props": props}
        self.key, self.adds_bos, self.failure, self.loading = None, False, None, 0
        self.may_tokenize, self.tokenized = asyncio.Event(), []
        self.may_tokenize.set()

    async def __call__(self, scope, receive, send):
        reply = await self._reply(Request(scope, receive), scope["path"])
        await (reply or super().__call__)(scope, receive, send)

    async def _reply(self, request, path):
        if self.loading:
            self.loading -= 1
            return JSONResponse({"error": {"message": "Loading model"}}, 503)
        is_public = path in ("/health", "/v1/models")
        if self.key and not is_public and request.headers.get("authorization") != self.key:
            return JSONResponse({"error": {"message": "Invalid API Key"}}, 401)
        if path == "/tokenize":
            self.tokenized.append(body := await request.json())
            await self.may_tokenize.wait()
            return JSONResponse({"tokens": self._tokens(body)})
        if path == "/completion" and self.failure:
            return JSONResponse({"error": self.failure}, self.failure["code"])
        return JSONResponse(self.pages[path]) if path in self.pages else None

    def _tokens(self, body):
        content = body.get("content", body.get("prompt"))
        found = USER_DEFINED + (CONTROL if body.get("parse_special", True) else ())
        ids = [TOKENIZER.controls["<s>"]] if self.adds_bos and body.get("add_special") else []
        for item in content if isinstance(content, list) else [content]:
            if isinstance(item, int):
                ids.append(item)
                continue
            for text in re.split(f"({'|'.join(map(re.escape, found))})", item):
                ids += TOKENIZER.encode(text, controls=text in found)
        return [{"id": i, "piece": _piece(i)} for i in ids] if body.get("with_pieces") else ids


def _piece(token_id):
    try:
        return TOKENIZER.piece(token_id).decode()
    except UnicodeDecodeError:
        return list(TOKENIZER.piece(token_id))


@contextlib.asynccontextmanager
async def client_of(app):
    async with serving(app) as url, httpx2.AsyncClient(base_url=url, trust_env=False) as client:
        yield client


@contextlib.asynccontextmanager
async def in_front_of(server):
    async with (
        serving(server) as upstream,
        client_of(await asyncio.to_thread(create_app, None, upstream)) as client,
    ):
        yield client


async def chat(client, *messages, **fields):
    body = {"messages": messages or [{"role": "user", "content": "Hi"}], **fields}
    return await client.post("/v1/chat/completions", json=body)


def write_folder(folder, backend=BACKEND):
    backend.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return str(folder)


@pytest.fixture
def refusal(capsys, monkeypatch):
    """Runs the command in front of a server, and gives what it says as it refuses to start."""

    monkeypatch.setattr("uvicorn.run", lambda *_, **__: None)
    monkeypatch.setattr("unspool.cli.serve.calm_the_collector", lambda: None)

    async def refusal(server, *options):
        async with serving(server) as url:
            command = ["serve", "--upstream", url, *options]
            assert await asyncio.to_thread(main, command) in (1, 2)
        return capsys.readouterr().err

    yield refusal
    structlog.reset_defaults()


@pytest.mark.parametrize("alias", ["m.gguf", "owner/m-GGUF:Q4_K_M", "mistral"])
async def test_llama_server_lends_its_template_and_tokenizer(alias):
    async with in_front_of(server := Server(output=CALL, id=alias)) as client:
        reply = (await chat(client, tools=[tool("weather", city="string")])).json()
    assert reply["model"] == alias
    [call] = reply["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"city": "Paris"}
    assert server.prompt(0).endswith("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n")
    assert server.requests[0][1]["prompt"] == TOKENIZER.encode(server.prompt(0))


@pytest.mark.parametrize("role", ["user", "tool"])
async def test_a_users_text_stays_text(role):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    before = {"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}
    last = {"role": role} | ({"tool_call_id": "1"} if role == "tool" else {})
    quoted = "".join(CONTROL + USER_DEFINED * 2) + " 東"
    async with in_front_of(server := Server()) as client:
        for text in "plain", quoted:
            assert (await chat(client, *before, last | {"content": text})).status_code == 200
    plain, quoting = (
        [i for i in body["prompt"] if i in TOKENIZER.controls.values()]
        for _, body in server.requests
    )
    assert quoting == plain
    assert quoted in server.prompt(1)


@pytest.mark.parametrize(
    ("adds", "writes", "count"), [(True, True, 1), (True, False, 1), (False, True, 1), (0, 0, 0)]
)
async def test_bos_comes_once(adds, writes, count):
    server = Server()
    server.adds_bos = adds
    server.pages["/props"]["chat_template"] = "{{ bos_token }}" * writes + TEMPLATE
    async with in_front_of(server) as client:
        await chat(client)
    assert server.prompt(0).startswith("<s>" * count + "<|im_start|>user")


async def test_tokenizing_holds_up_no_other_request_and_is_remembered():
    async with in_front_of(server := Server()) as client:
        server.may_tokenize.clear()
        server.tokenized.clear()
        asking = asyncio.create_task(chat(client))
        await eventually(lambda: server.tokenized)
        assert (await client.get("/health")).status_code == 200
        server.may_tokenize.set()
        assert (await asking).status_code == (await chat(client)).status_code == 200
    assert len(server.tokenized) == 1


@pytest.mark.parametrize("kind", [Vllm, Sglang])
async def test_the_other_engines_name_their_model(kind, tmp_path):
    folder = write_folder(tmp_path)
    server = Server(kind, root=folder if kind is Vllm else "m")
    server.pages["/model_info"] = {"tokenizer_path": folder}
    async with in_front_of(server) as client:
        reply = (await chat(client)).json()
    assert reply["choices"][0]["message"]["content"] == "Mild."
    assert server.requests[0][1]["prompt"] == TOKENIZER.encode(server.prompt(0))


async def test_a_router_is_told_its_only_model():
    async with in_front_of(server := Server(status={"value": "loaded"})) as client:
        await chat(client)
    assert {body["model"] for body in [*server.tokenized, server.requests[0][1]]} == {"m"}


async def test_it_waits_for_an_engine_that_is_loading_and_says_so_once():
    server = Server()
    server.loading = 3
    async with serving(server) as url:
        with pytest.raises(EngineError, match="503"):
            await asyncio.to_thread(find_engine, url, wait=0)
        with structlog.testing.capture_logs() as log:
            assert type(await asyncio.to_thread(find_engine, url)) is LlamaServer
    assert [entry["event"] for entry in log] == ["waiting for the engine"]


@pytest.mark.parametrize("kind", OWNERS)
async def test_another_models_tokenizer_is_named(kind, tmp_path, refusal):
    folder = write_folder(tmp_path, byte_level(USER_DEFINED + CONTROL))
    said = await refusal(Server(kind), "--model=hermes", "--tokenizer", folder)
    assert "the tokenizer is not the engine's" in said


async def test_an_engine_that_comes_up_later_is_checked_too(tmp_path):
    folder = write_folder(tmp_path, byte_level(USER_DEFINED + CONTROL))
    async with (
        serving(server := Server(Vllm)) as url,
        client_of(create_app(folder, Vllm(url))) as client,
    ):
        assert (await client.get("/ready")).status_code == 503
        assert "the tokenizer is not the engine's" in (await chat(client)).text
    assert server.requests == []


async def test_an_engine_that_is_restarted_with_another_model_is_named():
    async with serving(server := Server()) as url:
        engine = LlamaServer(url)
        check = SetupCheck(engine, await asyncio.to_thread(load_served, engine), interval=0)
        await asyncio.to_thread(check)
        server.pages["/props"]["chat_template"] += "<think>"
        with pytest.raises(EngineError, match="another model"):
            await asyncio.to_thread(check)
        server.pages["/props"]["chat_template"] = TEMPLATE
        await asyncio.to_thread(check)


async def test_a_wrong_engine_or_model_is_named(refusal):
    named = "--engine=vllm", "--model=kimi_k3"
    assert "the engine is llama, not vllm" in await refusal(Server(), *named)
    assert "it lists m" in await refusal(Server(Vllm), *named, "--upstream-model=n")
    assert "the engine serves m; give --model" in await refusal(Server(Vllm))


async def test_a_wrong_key_is_named_and_is_not_ready(refusal):
    server = Server()
    server.key = "Bearer right"
    assert "key is wrong or missing" in await refusal(server, "--upstream-key=wrong")
    async with serving(server) as url:
        for key, status in ("wrong", 503), ("right", 200):
            app = create_app("hermes", LlamaServer(url, api_key=key), template=TEMPLATE)
            async with client_of(app) as client:
                assert (await client.get("/ready")).status_code == status


@pytest.mark.parametrize("options", [(), ("--engine=vllm", "--model=kimi_k3")])
@pytest.mark.parametrize(
    ("name", "page"),
    [
        ("Ollama", {"/api/version": {"version": "1"}}),
        ("LM Studio", {"/api/v0/models": {"data": []}}),
    ],
)
async def test_servers_that_lose_control_tokens_get_a_pointer(name, page, options, refusal):
    server = Server(owned_by="library")
    server.pages |= page
    said = await refusal(server, *options)
    assert name in said
    assert "unspool.http_client" in said


@pytest.mark.parametrize("answers_any_path", [False, True])
async def test_an_unknown_server_needs_the_options(answers_any_path):
    server = Server(owned_by="someone")
    if answers_any_path:
        server.pages["/api/v0/models"] = server.pages["/v1/models"]
    async with serving(server) as url:
        with pytest.raises(UsageError, match="give --engine and --model"):
            await asyncio.to_thread(find_engine, url)


async def test_llama_servers_own_fields_pass_and_no_others():
    own = {"cache_prompt": False, "id_slot": 0, "repeat_penalty": 1.1, "dry_multiplier": 0.8}
    own |= {"mirostat": 2, "samplers": ["top_k"], "repeat_last_n": -1, "n_predict": 9}
    refused = {"prompt": "x", "grammar": "x", "json_schema": {}, "lora": [], "n_probs": 1}
    refused |= {"preserved_tokens": [], "mirostat": 3, "repeat_last_n": 2**31 - 1}
    async with in_front_of(server := Server()) as client:
        ask = partial(chat, client)
        assert (await ask(**own)).status_code == 200
        for name, value in refused.items():
            assert (await ask(**{name: value})).json()["error"]["param"] == name
    [(_, sent)] = server.requests
    assert sent.items() >= own.items()


@pytest.mark.parametrize("stream", [False, True])
async def test_a_busy_llama_server_is_no_overflow(stream):
    async with in_front_of(server := Server()) as client:
        server.failure = {"code": 500, "message": "Context size has been exceeded."}
        busy = await chat(client, stream=stream)
        server.failure = {"code": 400, "message": "request exceeds the available context size"}
        too_long = await chat(client, stream=stream)
    assert (busy.status_code, too_long.status_code) == (503, 400)
    assert not re.search("too long|context", busy.text, re.IGNORECASE)
