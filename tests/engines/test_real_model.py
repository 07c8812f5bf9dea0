"""Real clients use a real model, through a gateway that is told only where llama-server is.

What the model writes may differ by CPU, so these tests assert the form that a request guarantees.
`tests/benchmarks/answers.py` counts how often the values are right.
"""

import json
from typing import Literal

import anthropic
import openai
import pydantic
import pydantic_ai
import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from support.namespace import needs_namespace
from support.real_model import gateway, llama_server

pytestmark = needs_namespace

# Every loop has the same tool and question, so the engine's cache spares it most of each prompt.
QUESTION = {"role": "user", "content": "What's the weather in Paris?"}
FACT = {"role": "user", "content": "Which city is the capital of France? Is it on the coast?"}
SCHEMA = {
    "additionalProperties": False,
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "type": "object",
}
TOOL = {"name": "get_weather", "description": "Get the weather in a city."}
RESULT = "21 degrees"
GREEDY = {"model": "granite", "temperature": 0}


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Lyon"]
    on_the_coast: bool


@pytest.fixture(scope="module")
def url():
    with llama_server() as engine, gateway(engine) as address:
        yield address


@pytest.fixture
def gpt(url):
    with openai.OpenAI(base_url=url + "/v1", max_retries=0) as client:
        yield client


@pytest.fixture
def claude(url):
    with anthropic.Anthropic(base_url=url, max_retries=0) as client:
        yield client


@pytest.fixture
async def model(url):
    async with openai.AsyncOpenAI(base_url=url + "/v1", max_retries=0) as client:
        provider = OpenAIProvider(openai_client=client)
        yield OpenAIChatModel(
            "granite", provider=provider, settings={"temperature": 0, "max_tokens": 80}
        )


def assert_is_the_call(name, arguments):
    assert (name, list(arguments)) == ("get_weather", ["city"])


def assert_is_prose(text):
    assert text.strip()
    assert "tool_call>" not in text
    assert "<|" not in text


def test_a_loop_through_chat_completions(gpt):
    tools = [{"type": "function", "function": TOOL | {"parameters": SCHEMA, "strict": True}}]
    options = GREEDY | {"tools": tools, "max_tokens": 80, "parallel_tool_calls": False}
    with gpt.chat.completions.stream(
        messages=[QUESTION], tool_choice="required", **options
    ) as stream:
        [first] = stream.get_final_completion().choices
    [call] = first.message.tool_calls
    assert first.finish_reason == "tool_calls"
    assert_is_the_call(call.function.name, json.loads(call.function.arguments))

    result = {"role": "tool", "tool_call_id": call.id, "content": RESULT}
    messages = [QUESTION, first.message, result]
    [last] = gpt.chat.completions.create(messages=messages, tool_choice="none", **options).choices
    assert (last.finish_reason, last.message.tool_calls or []) == ("stop", [])
    assert_is_prose(last.message.content)


def test_a_loop_through_responses(gpt):
    tools = [TOOL | {"type": "function", "parameters": SCHEMA, "strict": True}]
    options = GREEDY | {"tools": tools, "max_output_tokens": 80, "parallel_tool_calls": False}
    choice = {"type": "function", "name": "get_weather"}
    first = gpt.responses.create(input=[QUESTION], tool_choice=choice, **options)
    [call] = [item for item in first.output if item.type == "function_call"]
    assert_is_the_call(call.name, json.loads(call.arguments))

    result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
    items = [QUESTION, *first.output, result]
    with gpt.responses.stream(input=items, tool_choice="none", **options) as stream:
        last = stream.get_final_response()
    assert [item.type for item in last.output] == ["message"]
    assert_is_prose(last.output_text)


def test_a_loop_through_messages(claude):
    tools = [TOOL | {"input_schema": SCHEMA, "strict": True}]
    options = {"model": "granite", "tools": tools, "max_tokens": 80, "extra_body": GREEDY}
    choice = {"type": "any", "disable_parallel_tool_use": True}
    with claude.messages.stream(messages=[QUESTION], tool_choice=choice, **options) as stream:
        first = stream.get_final_message()
    [call] = [block for block in first.content if block.type == "tool_use"]
    assert first.stop_reason == "tool_use"
    assert_is_the_call(call.name, call.input)

    result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}
    messages = [
        QUESTION,
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [result]},
    ]
    last = claude.messages.create(messages=messages, tool_choice={"type": "none"}, **options)
    [answer] = last.content
    assert last.stop_reason == "end_turn"
    assert_is_prose(answer.text)


def test_turn_two_finds_the_free_call_of_turn_one_in_the_cache(gpt):
    """Left alone, this model writes its arguments as a string, which no template writes back."""
    options = GREEDY | {"tools": [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]}
    first = gpt.chat.completions.create(messages=[QUESTION], max_tokens=80, **options)
    message = first.choices[0].message
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": RESULT} for call in message.tool_calls
    ]
    messages = [QUESTION, message, *results]
    second = gpt.chat.completions.create(messages=messages, max_tokens=1, **options)
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.total_tokens - 1


async def test_a_loop_through_pydantic_ai(model):
    """Nothing forces this call, as in most agents. The question leaves the model little choice."""
    cities = []

    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return RESULT

    result = await pydantic_ai.Agent(model, tools=[get_weather]).run(QUESTION["content"])
    assert cities
    assert_is_prose(result.output)


@pytest.mark.parametrize("mode", [pydantic_ai.ToolOutput, pydantic_ai.NativeOutput])
async def test_typed_output_in_pydantic_ai(model, mode):
    result = await pydantic_ai.Agent(model, output_type=mode(Capital)).run(FACT["content"])
    assert isinstance(result.output, Capital)


def test_parse_in_chat_completions(gpt):
    reply = gpt.chat.completions.parse(
        messages=[FACT], response_format=Capital, max_tokens=80, **GREEDY
    )
    assert isinstance(reply.choices[0].message.parsed, Capital)


def test_parse_in_responses(gpt):
    reply = gpt.responses.parse(input=[FACT], text_format=Capital, max_output_tokens=80, **GREEDY)
    assert isinstance(reply.output_parsed, Capital)


def test_parse_in_messages(claude):
    reply = claude.messages.parse(
        model="granite", messages=[FACT], output_format=Capital, max_tokens=80, extra_body=GREEDY
    )
    assert isinstance(reply.parsed_output, Capital)
