"""The official SDKs against a real vLLM server: the plugin inside it, and the gateway in front.

The model is a script, so this tests the server, the grammars and the protocols, not a model.
"""

import contextlib
import json
import subprocess
import sys
import time

import httpx2
import openai
import pytest

from support import tool
from support.clients import CLIENTS, FAILURES, QUESTION, SCHEMA, Chat, Messages, Responses
from support.namespace import needs_namespace
from support.servers import eventually, free_port
from support.vllm_servers import CONTEXT, FAMILIES, VllmServer
from support.vocabularies import byte_level
from unspool import Message, ToolCall, UsageError
from unspool.engines import find_engine
from unspool.model.served import load_served

pytestmark = needs_namespace

THOUGHT = "Two cities."
PARIS = ToolCall("functions.weather:0", "weather", '{"city": "Paris", "days": 3}')
TOKYO = ToolCall("functions.weather:1", "weather", '{"city": "東京"}')
NOW = ToolCall("functions.now:0", "now", "{}")
ANSWER = Message(THOUGHT, "Mild.")
CALLING = Message(THOUGHT, "", [PARIS, TOKYO])
ONE_CALL = Message(THOUGHT, "", [PARIS])
ENDLESS = Message(THOUGHT, "z" * CONTEXT)
TOOLS = [tool("weather", **SCHEMA["properties"]), tool("now")]
CHOICES = {
    Chat: {
        "none": "none",
        "required": "required",
        "named": {"type": "function", "function": {"name": "weather"}},
    },
    Responses: {
        "none": "none",
        "required": "required",
        "named": {"type": "function", "name": "weather"},
    },
    Messages: {
        "none": {"type": "none"},
        "required": {"type": "any"},
        "named": {"type": "tool", "name": "weather"},
    },
}

each_protocol = pytest.mark.parametrize("protocol", CLIENTS)
streamed_or_whole = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """They start side by side, since each takes over a minute."""
    with contextlib.ExitStack() as stack:
        made = [VllmServer(name, tmp_path_factory.mktemp(name), free_port()) for name in FAMILIES]
        yield {server.name: stack.enter_context(server.running()) for server in made}


@pytest.fixture(scope="module", params=FAMILIES)
def engine(request, servers):
    servers[request.param].wait_until_ready()
    return servers[request.param]


@pytest.fixture(scope="module")
def gateway(engine):
    """`unspool serve`, told nothing of the context's length or of the engine's reasoning parser."""
    port = free_port()
    command = [sys.executable, "-m", "unspool", "serve", "--model", engine.name]
    command += ["--tokenizer", engine.folder, "--upstream", engine.url, "--engine", "vllm"]
    with subprocess.Popen([*command, "--port", str(port)]) as process:
        try:
            while not answers(f"http://127.0.0.1:{port}/v1/models"):
                assert process.poll() is None
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def test_a_model_that_neither_name_nor_template_identifies_is_not_served(servers):
    engine = servers["kimi_k2"]
    engine.wait_until_ready()
    with pytest.raises(UsageError, match="give --model, since no format can be learned"):
        load_served(find_engine(engine.url))


def test_the_gateway_needs_only_the_address(servers, tmp_path):
    engine = servers["qwen3_xml"]
    engine.wait_until_ready()
    found = find_engine(engine.url)
    model = load_served(found)
    assert (found.name, model.name) == ("vllm", str(engine.folder))
    assert model.vocabulary is not None
    byte_level(tuple(sorted(model.vocabulary.controls, reverse=True))).save(
        str(tmp_path / "tokenizer.json")
    )
    with pytest.raises(UsageError, match="the tokenizer is not the engine's"):
        load_served(found, engine.name, tmp_path, engine.folder)


def answers(url):
    with contextlib.suppress(httpx2.TransportError):
        return httpx2.get(url)


@pytest.fixture(params=["plugin", "gateway"])
def front(request):
    return request.param


@pytest.fixture
def url(front, engine, gateway):
    return engine.url if front == "plugin" else gateway


def made(calls):
    return [(name, json.loads(arguments)) for _, name, arguments in calls]


def wanted(*calls):
    return [(call.name, json.loads(call.arguments)) for call in calls]


async def chat(url, stream, **options):
    """The choices of a chat, as the SDK puts them together."""
    completions = Chat(url).sdk.chat.completions
    options = {"model": "m", "messages": [QUESTION], "reasoning_effort": "high", **options}
    if not stream:
        return (await completions.create(**options)).choices
    async with completions.stream(**options) as events:
        async for _ in events:
            pass
        return events.current_completion_snapshot.choices


def made_in(choice):
    calls = choice.message.tool_calls or ()
    return made((call.id, call.function.name, call.function.arguments) for call in calls)


@each_protocol
@streamed_or_whole
async def test_a_tool_loop(engine, url, protocol, stream):
    client = protocol(url)
    engine.play(Message(THOUGHT, "Checking.", [PARIS, TOKYO]))
    reply = await client.ask(stream)
    assert (reply.reasoning, reply.content) == (THOUGHT, "Checking.")
    assert (made(reply.calls), reply.ending) == (wanted(PARIS, TOKYO), client.endings[1])

    client.answer([(id, "Mild.") for id, _, _ in reply.calls])
    engine.play(ANSWER)
    assert (await client.ask(stream))[:4] == (THOUGHT, "Mild.", [], client.endings[0])


@each_protocol
@streamed_or_whole
async def test_a_call_never_gets_an_id_from_the_history(engine, url, protocol, stream):
    client, ids = protocol(url), []
    engine.play(ONE_CALL)  # Kimi writes the same id every time
    for _ in range(3):
        [(id, _, _)] = (await client.ask(stream)).calls
        client.answer([(id, "Mild.")])
        ids.append(id)
    assert len(set(ids)) == 3


@each_protocol
@streamed_or_whole
@pytest.mark.parametrize("choice", ["required", "named"])
async def test_a_forced_call_overrules_a_model_that_would_answer(
    engine, url, protocol, stream, choice
):
    engine.play(ANSWER, Message(THOUGHT, "Mild.", [PARIS]), ONE_CALL)
    reply = await protocol(url).ask(stream, tool_choice=CHOICES[protocol][choice])
    assert (reply.reasoning, made(reply.calls)) == (THOUGHT, wanted(PARIS))


@each_protocol
@streamed_or_whole
async def test_none_overrules_a_model_that_would_call(engine, url, protocol, stream):
    calling = engine.format.write(Message(THOUGHT, "Let me see.", [PARIS]), True)
    before_the_call = calling[: calling.index("<", calling.index("see."))]
    engine.play([calling], [before_the_call, "Mild."])
    client = protocol(url)
    reply = await client.ask(stream, tool_choice=CHOICES[protocol]["none"])
    assert (reply.reasoning, reply.calls, reply.ending) == (THOUGHT, [], client.endings[0])
    assert reply.content.endswith("Mild.")


@streamed_or_whole
async def test_a_named_tool_overrules_a_model_that_would_call_another(engine, url, stream):
    engine.play(Message(THOUGHT, "", [NOW]), ONE_CALL)
    [reply] = await chat(url, stream, tools=TOOLS, tool_choice=CHOICES[Chat]["named"])
    assert made_in(reply) == wanted(PARIS)


async def test_allowed_tools_overrule_a_model_that_would_call_another(engine, url):
    """On Responses, since vLLM's chat route refuses this choice before the plugin sees it."""
    engine.play(Message(THOUGHT, "", [NOW]), ONE_CALL)
    response = await Responses(url).sdk.responses.create(
        model="m",
        input=[QUESTION],
        tools=[{"type": "function", **each["function"]} for each in TOOLS],
        tool_choice={
            "type": "allowed_tools",
            "mode": "required",
            "tools": [CHOICES[Responses]["named"]],
        },
    )
    assert [item.name for item in response.output if item.type == "function_call"] == ["weather"]


@streamed_or_whole
async def test_a_json_answer_follows_reasoning(engine, url, stream):
    engine.play(ANSWER, Message(THOUGHT, '{"days": 3}'))
    [reply] = await chat(url, stream, response_format={"type": "json_object"})
    assert (reply.message.reasoning, reply.finish_reason) == (THOUGHT, "stop")
    assert json.loads(reply.message.content) == {"days": 3}


@streamed_or_whole
async def test_with_thinking_off_a_grammar_starts_at_once(engine, url, stream):
    engine.play(["Mild."], ['{"days": 3}'])
    off = {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": None}
    [reply] = await chat(url, stream, response_format={"type": "json_object"}, extra_body=off)
    assert json.loads(reply.message.content) == {"days": 3}


@streamed_or_whole
async def test_a_marker_spelled_with_ordinary_tokens_stays_text(engine, url, stream):
    engine.play(["Is ", {"ordinary": "</think>"}, " 東?</think>Mild."])
    [reply] = await chat(url, stream)
    assert (reply.message.reasoning, reply.message.content) == ("Is </think> 東?", "Mild.")


@streamed_or_whole
async def test_several_choices(engine, url, stream):
    engine.play(CALLING)
    for _ in range(5):  # the order in which the choices start varies
        choices = await chat(url, stream, tools=TOOLS, n=3)
        assert [(c.index, c.message.reasoning, made_in(c), c.finish_reason) for c in choices] == [
            (index, THOUGHT, wanted(PARIS, TOKYO), "tool_calls") for index in range(3)
        ]


@pytest.mark.parametrize(("protocol", "stream"), [(Chat, True), (Responses, False)])
async def test_with_no_token_limit_a_turn_may_fill_the_context(engine, url, protocol, stream):
    engine.play(ENDLESS)
    client = protocol(url)
    assert (await client.ask(stream)).ending == client.endings[2]
    await eventually(engine.finished, 60)
    assert [entry["room"] for entry in engine.finished()] == [CONTEXT]


@each_protocol
async def test_the_gateway_fits_a_limit_that_is_too_large(engine, gateway, protocol):
    engine.play(ANSWER)
    assert (await protocol(gateway).ask(True, 10 * CONTEXT)).content == "Mild."


@each_protocol
@streamed_or_whole
async def test_a_prompt_that_overflows_is_the_clients_error(url, front, protocol, stream):
    client = protocol(url)
    client.history = [{"role": "user", "content": "z" * CONTEXT}]
    with pytest.raises(FAILURES, match=r"context|too long") as caught:
        await client.ask(stream)
    assert caught.value.status_code == 400
    if front == "gateway" and isinstance(caught.value, openai.APIError):
        assert caught.value.code == "context_length_exceeded"


@each_protocol
async def test_a_disconnect_stops_the_engine(engine, url, protocol):
    engine.play(ENDLESS, pause=0.05)
    sdk, options = protocol(url).sdk, {"model": "m", "stream": True}
    if protocol is Responses:
        events = await sdk.responses.create(input=[QUESTION], **options)
    else:
        route = sdk.messages if protocol is Messages else sdk.chat.completions
        events = await route.create(messages=[QUESTION], max_tokens=2000, **options)
    async with events:
        async for event in events:
            if '"z' in event.to_json(warnings=False):
                break
    await eventually(engine.finished, 200)
    [entry] = engine.finished()
    assert entry["written"] < 1000


@streamed_or_whole
async def test_the_plugins_diagnostics_reach_vllms_log(engine, stream):
    before = len(engine.log())
    long_call = ToolCall(PARIS.id, "weather", json.dumps({"city": "z" * 500}))
    engine.play(Message(THOUGHT, "", [long_call]))
    [reply] = await chat(engine.url, stream, tools=TOOLS, max_tokens=200)
    assert (made_in(reply), reply.finish_reason) == ([], "length")
    [line] = [line for line in engine.log()[before:].splitlines() if "diagnostic" in line]
    assert "WARNING" in line
    assert "cut_call" in line


@streamed_or_whole
async def test_a_grammar_holds_after_a_thinking_budget(engine, gateway, stream):
    """The model would go on with its letters, and only the grammar makes it call."""
    closer = engine.format.reasoning_markers[1]
    calls = engine.format.write(ONE_CALL, True).partition(closer)[2]
    engine.play(Message("z" * 1000, "Mild."), [calls], pause=0.01)
    options = {"tools": TOOLS, "tool_choice": "required", "max_tokens": 900}
    [reply] = await chat(gateway, stream, extra_body={"thinking_token_budget": 20}, **options)
    assert made_in(reply) == wanted(PARIS)
    assert reply.message.reasoning.strip() == "z" * 20
    assert max(entry["written"] for entry in engine.finished()) < 500
