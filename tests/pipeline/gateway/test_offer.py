"""Tools that are not plain functions, through OpenAI's SDK."""

import contextlib
import json
import logging

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from support.gateways import ANSWER, gateway, written
from unspool import Message, RequestError, ToolCall
from unspool.wire.responses_reader import Responses

PATCH = '*** Begin\n-"é"\n+\\n\n'
QUERY = {"type": "object", "properties": {"q": {"type": "string"}}}
FIND = {"type": "function", "name": "find", "parameters": QUERY}
CUSTOM = {"type": "custom", "name": "patch"}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": QUERY}
HI = [{"role": "user", "content": "Hi"}]
streamed_or_not = pytest.mark.parametrize("stream", [True, False])


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "Some tools.", "tools": list(tools)}


def calling(**calls):
    texts = {name: json.dumps(values, ensure_ascii=False) for name, values in calls.items()}
    return Message("Hm.", "", [ToolCall("", name, text) for name, text in texts.items()])


def chat_of(**body):
    return Responses().read({"input": "Hi"} | body, "m").chat


def shown(**body):
    return [tool["function"]["name"] for tool in chat_of(**body)["tools"]]


@contextlib.asynccontextmanager
async def connected(*outputs, **options):
    async with (
        gateway(*outputs, **options) as (url, engine),
        openai.AsyncOpenAI(base_url=url + "/v1", api_key="k", max_retries=0) as sdk,
    ):
        yield sdk, engine


async def respond(sdk, stream, **body):
    if not stream:
        return await sdk.responses.create(model="m", **body)
    async with sdk.responses.stream(model="m", **body) as events:
        done = [e.item.id async for e in events if e.type == "response.output_item.done"]
        response = await events.get_final_response()
    assert done == [item.id for item in response.output]
    return response


@streamed_or_not
async def test_calls_come_back_as_declared_and_replay_as_written(stream):
    turn = calling(
        a__find={"q": "x"}, find={"q": "y"}, a__patch={"input": PATCH}, tool_search={"q": "z"}
    )
    tools = [FIND, namespace("a", FIND, CUSTOM), SEARCH]
    async with connected(turn, ANSWER) as (sdk, engine):
        output = (await respond(sdk, stream, input=HI, tools=tools)).output
        _, inner, outer, custom, search = output
        assert (inner.type, inner.namespace, inner.name) == ("function_call", "a", "find")
        assert (outer.namespace, outer.name, outer.arguments) == (None, "find", '{"q": "y"}')
        assert (custom.type, custom.namespace, custom.name) == ("custom_tool_call", "a", "patch")
        assert custom.input == PATCH
        assert (search.type, search.execution) == ("tool_search_call", "client")
        assert search.arguments == {"q": "z"}

        results = [
            *(
                {"type": c.type + "_output", "call_id": c.call_id, "output": "ok"}
                for c in output[1:4]
            ),
            {
                "type": "tool_search_output",
                "call_id": search.call_id,
                "tools": [namespace("b", FIND)],
            },
        ]
        history = HI + [item.to_dict() for item in output] + results
        assert (await respond(sdk, stream, input=history, tools=tools)).output_text == "Mild."
    assert written(turn) in engine.prompt(-1)
    assert engine.prompt(-1).count("b__find") == 2  # declared, and named in the result


@streamed_or_not
async def test_a_custom_tool_in_chat(stream):
    turn = calling(patch={"input": PATCH}, find={"q": "x"})
    tools = [
        {"type": "custom", "custom": {"name": "patch"}},
        {"type": "function", "function": {"name": "find", "parameters": QUERY}},
    ]
    async with connected(turn) as (sdk, engine):
        body = {"model": "m", "messages": HI, "tools": tools, "n": 2}
        if stream:
            state = ChatCompletionStreamState()
            async for chunk in await sdk.chat.completions.create(**body, stream=True):
                state.handle_chunk(chunk)
            completion = state.current_completion_snapshot
        else:
            completion = await sdk.chat.completions.create(**body)
        for choice in completion.choices:
            message = choice.message.to_dict(warnings=False)
            custom, function = message["tool_calls"]
            assert (custom["type"], custom["custom"]) == (
                "custom",
                {"name": "patch", "input": PATCH},
            )
            assert function["function"]["arguments"] == '{"q": "x"}'
        results = [
            {"role": "tool", "tool_call_id": c["id"], "content": "ok"} for c in (custom, function)
        ]
        body["messages"] = [*HI, message, *results]
        forced = {"type": "custom", "custom": {"name": "patch"}}
        await sdk.chat.completions.create(**body, tool_choice=forced)
    assert written(turn) in engine.prompt(-1)
    grammar = json.dumps(engine.requests[-1][1]["response_format"])
    assert ("patch" in grammar, "find" in grammar) == (True, False)


async def test_no_part_of_a_cut_or_misshapen_custom_call_is_sent():
    whole = calling(patch={"input": PATCH})
    async with connected(whole, calling(patch={"a": "1", "b": "2"})) as (sdk, engine):
        limit = len(engine.tokenizer.encode(written(whole).partition("é")[0]))
        for tokens, ending in [(limit, "response.incomplete"), (999, "response.failed")]:
            body = {"input": HI, "tools": [CUSTOM], "max_output_tokens": tokens}
            events = [e async for e in await sdk.responses.create(**body, stream=True)]
            assert events[-1].type == ending
            assert not any("custom_tool_call" in event.to_json() for event in events)


@pytest.mark.parametrize(
    ("choice", "name"),
    [
        ({"type": "function", "name": "find"}, "find"),
        ({"type": "function", "name": "find", "namespace": "a"}, "a__find"),
        ({"type": "custom", "name": "patch"}, "a__patch"),
    ],
)
def test_tool_choice_names_the_tool_as_the_model_knows_it(choice, name):
    tools = [FIND, namespace("a", FIND, CUSTOM)]
    function = {"type": "function", "function": {"name": name}}
    assert chat_of(tools=tools, tool_choice=choice)["tool_choice"] == function
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [choice, {"type": "web_search"}]}
    assert chat_of(tools=tools, tool_choice=allowed)["tool_choice"]["tools"] == [function]


def test_tools_that_flatten_to_one_name_stay_apart():
    assert len(set(shown(tools=[namespace("a", FIND), FIND | {"name": "a__find"}]))) == 2


def test_a_deferred_tool_is_hidden_only_while_it_can_be_found():
    later = FIND | {"defer_loading": True}
    assert shown(tools=[later, SEARCH]) == ["tool_search"]
    added = {"type": "additional_tools", "tools": [later, SEARCH]}
    assert shown(input=[added, *HI]) == ["tool_search"]
    found = {"type": "tool_search_output", "call_id": "c", "tools": [later]}
    assert shown(tools=[later, SEARCH], input=[*HI, found]) == ["tool_search", "find"]
    assert shown(tools=[later, CUSTOM, {"type": "tool_search"}]) == ["find", "patch"]


def test_a_hosted_tool_is_left_out_and_logged(caplog, capsys):
    with caplog.at_level(logging.WARNING):
        assert shown(tools=[{"type": "web_search"}, FIND]) == ["find"]
    assert "web_search" in caplog.text + "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": [FIND, {"type": "local_shell"}]}, "tools[1].type"),
        ({"tools": [FIND], "tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        ({"tools": [FIND, FIND]}, "tools[1].name"),
        ({"tools": [namespace("a", namespace("b"))]}, "tools[0].tools[0].type"),
        ({"tools": [namespace([], FIND)]}, "tools[0].name"),
        ({"tools": [CUSTOM | {"format": {"type": "x"}}]}, "tools[0].format.type"),
        ({"input": [{"type": "custom_tool_call", "name": "patch"}]}, "input[0].input"),
    ],
)
def test_what_cannot_be_offered_is_refused_by_name(body, field):
    with pytest.raises(RequestError) as caught:
        chat_of(**body)
    assert caught.value.field == field


async def test_silence_gets_events_that_the_sdk_takes():
    async with connected(ANSWER, keep_alive=0.001) as (sdk, engine):
        engine.delay = 0.01
        async with sdk.responses.stream(model="m", input=HI) as stream:
            events = [event async for event in stream]
            assert (await stream.get_final_response()).output_text == "Mild."
    assert [event.type for event in events].count("response.in_progress") > 1
    assert [event.sequence_number for event in events] == list(range(len(events)))
