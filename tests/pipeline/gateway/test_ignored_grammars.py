"""The scripted engine ignores every grammar, as a server does that drops the field."""

import json

import openai
import pytest

from support import tool
from support.gateways import gateway
from unspool import Message, ToolCall
from unspool.engines import LlamaServer, Sglang, Vllm

PLACE = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TRIP = {
    "type": "object",
    "properties": {
        "stops": {"type": "array", "items": PLACE},
        "by": {"enum": ["bus", None]},
        "cost": {"type": "number", "multipleOf": 5},
    },
    "additionalProperties": False,
}
TOOLS = [tool("weather", days="integer")]
STRICT = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
REQUIRED = {"tools": TOOLS, "tool_choice": "required"}
NAMED = {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "weather"}}}
NONE = {"tools": TOOLS, "tool_choice": "none"}
OBJECT = {"response_format": {"type": "json_object"}}
PROSE = Message(content="It is mild in Oslo, and it will stay so for the rest of the week, I hear.")


def answer_in(schema):
    wanted = {"name": "answer", "schema": schema, "strict": True}
    return {"response_format": {"type": "json_schema", "json_schema": wanted}}


def saying(value):
    return Message("Hm.", json.dumps(value))


def calling(days, content=""):
    return Message("Hm.", content, [ToolCall("", "weather", json.dumps({"days": days}))])


async def ask(output, fields, kind=Vllm, heard=None):
    """The choice, or with a list for the streamed deltas, None."""
    async with (
        gateway(output, model="kimi_k2", kind=kind) as (url, _),
        openai.AsyncOpenAI(base_url=url + "/v1", api_key="none", max_retries=0) as client,
    ):
        body = {"model": "m", "messages": [{"role": "user", "content": "?"}], **fields}
        if heard is None:
            return (await client.chat.completions.create(**body)).choices[0]
        async for chunk in await client.chat.completions.create(**body, stream=True):
            heard += [choice.delta for choice in chunk.choices]


@pytest.mark.parametrize(
    ("output", "fields", "kind"),
    [
        (PROSE, REQUIRED, LlamaServer),
        (PROSE, NAMED, Sglang),
        (PROSE, OBJECT, LlamaServer),
        (Message(content="No."), answer_in(TRIP), Vllm),
        (Message("Hm."), OBJECT, Vllm),
        (calling(3), NONE, Vllm),
        (calling(3), NONE | OBJECT, Vllm),
        (calling("three"), {"tools": STRICT}, LlamaServer),
    ],
)
async def test_the_fault_is_named_and_nothing_of_the_turn_is_served(output, fields, kind):
    with pytest.raises(openai.InternalServerError, match="ignored the request's grammar") as caught:
        await ask(output, fields, kind)
    assert (caught.value.status_code, caught.value.code) == (502, "grammar_ignored")
    heard = []
    with pytest.raises(openai.APIError, match="ignored the request's grammar"):
        await ask(output, fields, kind, heard)
    assert not any(delta.content or delta.tool_calls for delta in heard)


@pytest.mark.parametrize("value", [{"stops": [{}]}, {"by": "air"}, {"cost": True}, {"x": 1}])
async def test_json_that_breaks_its_schema_is_that_fault(value):
    with pytest.raises(openai.InternalServerError, match="does not fit the schema"):
        await ask(saying(value), answer_in(TRIP))


@pytest.mark.parametrize(
    ("output", "fields"),
    [
        # No grammar enforces multipleOf, so breaking it shows nothing about the engine.
        (saying({"stops": [{"city": "Oslo"}], "by": None, "cost": 7}), answer_in(TRIP)),
        (saying(-3), answer_in({"type": "int"})),
        (calling(3), OBJECT | {"tools": STRICT}),
        (calling(3, "On it."), REQUIRED),
        (calling(3, "Mild."), NONE),
    ],
)
async def test_what_obeys_is_served(output, fields):
    assert ((await ask(output, fields)).message.content or "") == output.content


@pytest.mark.parametrize(
    ("output", "fields"), [(saying({"a": "b c d e"}), OBJECT), (calling(3), REQUIRED)]
)
@pytest.mark.parametrize("limit", [2, 7])
async def test_the_token_limit_is_not_that_fault(output, fields, limit):
    assert (await ask(output, fields | {"max_tokens": limit})).finish_reason == "length"


async def test_a_stop_string_is_not_that_fault():
    choice = await ask(Message("Hm.", '{"a": "'), OBJECT | {"stop": ["END"]})
    assert (choice.message.content, choice.finish_reason) == ('{"a": "', "stop")


async def test_a_json_answer_still_streams():
    heard = []
    await ask(saying({"a": "b c d e"}), OBJECT, heard=heard)
    assert len([delta for delta in heard if delta.content]) > 1


@pytest.mark.parametrize("kind", [Vllm, LlamaServer])
async def test_a_strict_call_that_breaks_what_no_grammar_enforces_is_not_delivered(kind):
    schema = {"type": "object", "properties": {"days": {"type": "integer", "multipleOf": 7}}}
    function = {"name": "weather", "strict": True, "parameters": schema}
    fields = {"tools": [{"type": "function", "function": function}]}
    assert (await ask(calling(14), fields, kind)).finish_reason == "tool_calls"
    with pytest.raises(openai.InternalServerError) as caught:
        await ask(calling(3), fields, kind)
    assert caught.value.code != "grammar_ignored"
