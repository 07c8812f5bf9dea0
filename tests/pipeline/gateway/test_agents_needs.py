"""Fresh ids, sampling again, operators' defaults, and the routes that agents call."""

import anthropic
import openai
import pytest

import unspool
from support import tool
from support.gateways import ANSWER, gateway, written
from unspool import Message, ToolCall
from unspool.engines import LlamaServer
from unspool.gateway import create_app
from unspool.wire import ChatEncoder

TOOLS = [tool("weather", days="integer")]
ASK = {"model": "m", "messages": [{"role": "user", "content": "?"}], "tools": TOOLS}
GOOD = Message("Again.", "Once more.", [ToolCall("", "weather", '{"days": 3}')])
BAD = written(Message("First.", "Checking.", GOOD.tool_calls)).replace('key="days"', "")


def rest_of_calls(output):
    """What a model writes once the prompt has opened its calls."""
    return output.partition("<|open|>tools<|sep|>")[2]


def chat(url):
    return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0).chat.completions


async def test_an_id_in_the_history_is_not_given_again(tmp_path):
    call = {"id": "functions.weather:0", "function": {"name": "weather", "arguments": "{}"}}
    history = [*ASK["messages"], {"role": "assistant", "tool_calls": [call]}]
    turn = unspool.prepare(
        ASK | {"messages": history}, "kimi_k2_instruct", template="{{ messages }}"
    )
    output = written(Message(tool_calls=GOOD.tool_calls * 2), "kimi_k2_instruct")
    live = await unspool.collect(unspool.record(turn.pipeline, [output], tmp_path / "r"))
    assert live.tool_calls[0].id.startswith("call_")
    assert live.tool_calls[1].id == "functions.weather:1"
    assert await unspool.collect(unspool.replay(tmp_path / "r")) == live


@pytest.mark.parametrize("streams", [False, True])
async def test_an_invalid_call_is_sampled_again_by_default(streams):
    async with gateway(BAD, rest_of_calls(BAD), rest_of_calls(written(GOOD))) as (url, engine):
        if streams:
            async with chat(url).stream(model="m", messages=ASK["messages"], extra_body=ASK) as s:
                reply = await s.get_final_completion()
        else:
            reply = await chat(url).create(**ASK)
    [choice] = reply.choices
    assert (choice.message.content, choice.finish_reason) == ("Checking.", "tool_calls")
    assert [call.function.arguments for call in choice.message.tool_calls] == ['{"days": 3}']
    assert ["response_format" in body for _, body in engine.requests] == [False] * 3


@pytest.mark.parametrize("arguments", ["{}", '{"input": 3}', '{"input": "a", "b": "c"}'])
async def test_a_custom_call_with_the_wrong_arguments_is_sampled_again(arguments):
    wrong, right = (
        Message(tool_calls=[ToolCall("", "patch", a)]) for a in (arguments, '{"input": "ok"}')
    )
    still_wrong, right = rest_of_calls(written(wrong)), rest_of_calls(written(right))
    async with gateway(wrong, right, wrong, right, wrong, still_wrong, resample=1) as (url, engine):
        client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0)
        tools = [{"type": "custom", "name": "patch"}]
        stream = await client.responses.create(model="m", input="?", tools=tools, stream=True)
        output = [event async for event in stream][-1].response.output
        assert [item.input for item in output if item.type == "custom_tool_call"] == ["ok"]
        ask = ASK | {"tools": [{"type": "custom", "custom": {"name": "patch"}}]}
        reply = await chat(url).create(**ask)
        assert [call.custom.input for call in reply.choices[0].message.tool_calls] == ["ok"]
        with pytest.raises(openai.InternalServerError, match="arguments that it does not take"):
            await chat(url).create(**ask)
    assert len(engine.requests) == 6


async def test_sampling_again_is_bounded():
    async with gateway(BAD, rest_of_calls(BAD), resample=1) as (url, engine):
        with pytest.raises(openai.InternalServerError, match="failed: malformed_call"):
            await chat(url).create(**ASK)
    assert len(engine.requests) == 2


async def test_llama_server_gets_a_strict_tools_grammar():
    strict = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
    async with gateway(GOOD, kind=LlamaServer) as (url, engine):
        await chat(url).create(**ASK | {"tools": strict})
    assert engine.requests[0][1]["grammar"].startswith("root ::= ")


@pytest.mark.parametrize(
    ("fields", "shown"),
    [({}, "low None blue"), ({"reasoning_effort": "high"}, "high None blue"),
     ({"chat_template_kwargs": {"colour": "red"}}, "low None red")],
)  # fmt: skip
async def test_the_operators_defaults(fields, shown):
    template = "{{ reasoning_effort }} None {{ colour }} {{ messages }}"
    options = {"template": template, "effort": "low", "template_options": {"colour": "blue"}}
    async with gateway(ANSWER, model="hermes", **options) as (url, engine):
        await chat(url).create(**ASK, extra_body=fields)
    assert engine.prompt(0).startswith(shown)


async def test_counting_tokens_and_one_model():
    question = {"model": "m", "messages": ASK["messages"]}
    async with gateway(ANSWER) as (url, engine):
        client = anthropic.AsyncAnthropic(base_url=url, api_key="k")
        counted = await client.messages.count_tokens(**question)
        assert not engine.requests
        await client.messages.create(**question, max_tokens=99)
        assert (await client.models.retrieve("acme/k3")).display_name == "kimi_k3"
    assert counted.input_tokens == len(engine.requests[0][1]["prompt"])


def test_every_choice_gets_its_role_first_and_in_order():
    chunks = ChatEncoder("m", n=3).feed([unspool.ContentDelta("a")], choice=2)
    assert [chunk["choices"][0]["index"] for chunk in chunks] == [0, 1, 2, 2]


def test_a_slip_in_the_operators_effort_is_refused_at_the_start():
    with pytest.raises(unspool.UsageError, match=r"effort must be one of .*low"):
        create_app("kimi_k3", LlamaServer("http://127.0.0.1:1"), effort="lwo")
