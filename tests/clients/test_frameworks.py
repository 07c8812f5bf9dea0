"""Real frameworks finish a tool loop on a provider that leaks, with the lines of docs/hosted.md.

The frameworks are imported inside the tests, since an import may already contact an outside host.
"""

import asyncio
import json
import re
from functools import partial
from types import SimpleNamespace

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

import unspool
from clients.programs.tickets import TICKETS, lookup_ticket
from support import ROOT
from support.namespace import needs_namespace
from support.servers import serving

pytestmark = needs_namespace

TASK = "Find what is wrong."
THOUGHT = "Let me see what is left."
ANSWER = "The work is finished."
WITHOUT_US = SimpleNamespace(http_client=httpx2.Client, async_http_client=httpx2.AsyncClient)
NUMBER = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
TOOL = {"type": "function", "function": {"name": "lookup_ticket", "parameters": NUMBER}}


class LeakingProvider:
    """Asks for each ticket in turn and then answers, with all of its markup left in the content."""

    def __init__(self):
        self.messages = []
        self.app = Starlette(routes=[Route("/v1/chat/completions", self.reply, methods=["POST"])])

    @property
    def results(self):
        return [message["content"] for message in self.messages if message["role"] == "tool"]

    async def reply(self, request):
        body = await request.json()
        self.messages = body["messages"]
        call = {"name": "lookup_ticket", "arguments": {"number": len(self.results) + 1}}
        markup = f"<tool_call>\n{json.dumps(call)}\n</tool_call>"
        said = markup if len(self.results) < len(TICKETS) else ANSWER
        text = f"<think>\n{THOUGHT}\n</think>\n\n{said}"
        head = {"id": "gen-1", "created": 1, "model": body["model"], "provider": "Mock"}
        usage = {"prompt_tokens": 5, "completion_tokens": 7, "total_tokens": 12}
        end = {"index": 0, "finish_reason": "stop", "native_finish_reason": "stop"}
        if not body.get("stream"):
            choice = end | {"message": {"role": "assistant", "content": text}}
            whole = {"object": "chat.completion", "choices": [choice], "usage": usage}
            return JSONResponse(head | whole)
        pieces = [text[at : at + 5] for at in range(0, len(text), 5)]
        deltas = [{"role": "assistant", "content": ""}, *({"content": p} for p in pieces)]
        chunks = [{"choices": [{"index": 0, "delta": d, "finish_reason": None}]} for d in deltas]
        chunks += [{"choices": [end | {"delta": {}}]}, {"choices": [], "usage": usage}]
        head["object"] = "chat.completion.chunk"
        events = [*(json.dumps(head | chunk) for chunk in chunks), "[DONE]"]
        return StreamingResponse(
            (f"data: {event}\n\n" for event in events), media_type="text/event-stream"
        )


def documented(framework, url, library):
    """The names that the framework's block in the manual defines, with `library` as `unspool`."""
    page = (ROOT / "docs" / "hosted.md").read_text("utf-8")
    block = re.search(rf"^### {framework}\n.*?^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    names = {"unspool": library, "URL": f"{url}/v1", "KEY": "dummy", "MODEL": "qwen/qwen3-32b"}
    exec(block[1], names)
    return SimpleNamespace(**names)


# Each loop returns the answer and the last turn's reasoning, as its framework shows them.


async def pydantic_ai(names, stream):
    from pydantic_ai import Agent

    agent = Agent(names.model, tools=[lookup_ticket])
    if stream:
        async with agent.run_stream(TASK) as result:
            return await result.get_output(), result.response.thinking
    result = await agent.run(TASK)
    return result.output, result.response.thinking


async def pydantic_ai_for_openrouter(names, stream):
    """This model class validates each chunk, and wants OpenRouter's own fields in it."""
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    provider = OpenRouterProvider(openai_client=names.provider.client)
    model = OpenRouterModel(names.MODEL, provider=provider)
    return await pydantic_ai(SimpleNamespace(model=model), stream)


async def langchain(names, stream, *, sync):
    from langchain_core.tools import tool

    lookup = tool(lookup_ticket)
    model = names.model.bind_tools([lookup])
    messages = [("user", TASK)]
    while True:
        if sync:
            reply = await asyncio.to_thread(model.invoke, messages, stream=stream)
        else:
            reply = await model.ainvoke(messages, stream=stream)
        if not reply.tool_calls:
            return reply.text, reply.additional_kwargs.get("reasoning_content")
        messages += [reply, *map(lookup.invoke, reply.tool_calls)]


async def lite_llm(names, stream, *, sync):
    import litellm

    def read_all(**request):
        reply = litellm.completion(**request)
        return list(reply) if stream else reply

    litellm.in_memory_llm_clients_cache.flush_cache()  # it may hold an earlier test's client
    messages = [{"role": "user", "content": TASK}]
    while True:
        request = names.route | {"messages": messages, "tools": [TOOL], "stream": stream}
        if sync:
            reply = await asyncio.to_thread(read_all, **request)
        else:
            reply = await litellm.acompletion(**request)
            reply = [chunk async for chunk in reply] if stream else reply
        message = (litellm.stream_chunk_builder(reply) if stream else reply).choices[0].message
        if not message.tool_calls:
            return message.content, getattr(message, "reasoning_content", None)
        messages.append(message.model_dump())
        for call in message.tool_calls:
            result = lookup_ticket(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


LOOPS = {
    "pydantic-ai": ("pydantic-ai", pydantic_ai),
    "pydantic-ai-openrouter": ("pydantic-ai", pydantic_ai_for_openrouter),
    "langchain-sync": ("LangChain", partial(langchain, sync=True)),
    "langchain-async": ("LangChain", partial(langchain, sync=False)),
    "litellm-sync": ("LiteLLM", partial(lite_llm, sync=True)),
    "litellm-async": ("LiteLLM", partial(lite_llm, sync=False)),
}
each_loop = pytest.mark.parametrize(("framework", "loop"), LOOPS.values(), ids=LOOPS)
streamed_and_not = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


@pytest.fixture(autouse=True)
def no_download_of_prices(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")


@each_loop
@streamed_and_not
async def test_the_loop_is_finished(framework, loop, stream):
    provider = LeakingProvider()
    async with serving(provider.app) as url:
        answer, reasoning = await loop(documented(framework, url, unspool), stream)
    assert provider.results == list(TICKETS.values())
    assert answer == ANSWER
    # ChatOpenAI reads only OpenAI's own fields, and the reasoning has none.
    assert reasoning == (None if framework == "LangChain" else THOUGHT)
    asked = [call["id"] for turn in provider.messages for call in turn.get("tool_calls") or ()]
    answered = [turn["tool_call_id"] for turn in provider.messages if turn["role"] == "tool"]
    assert asked == answered
    assert len(set(asked)) == len(TICKETS)


@each_loop
@streamed_and_not
async def test_without_us_the_first_call_is_taken_for_the_answer(framework, loop, stream):
    provider = LeakingProvider()
    async with serving(provider.app) as url:
        answer, _ = await loop(documented(framework, url, WITHOUT_US), stream)
    assert provider.results == []
    assert "<tool_call>" in answer


@each_loop
@streamed_and_not
async def test_a_providers_error_keeps_its_status(framework, loop, stream):
    refusal = JSONResponse({"error": {"message": "No such key."}}, 401)
    async with serving(refusal) as url:
        with pytest.raises(Exception, match="No such key") as raised:
            await loop(documented(framework, url, unspool), stream)
    assert raised.value.status_code == 401
