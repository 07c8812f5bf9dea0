"""Every tool choice and answer format reaches the engine as a grammar, in every format."""

import json

import httpx2
import pytest

import unspool
from support import tool
from support.gateways import CALLING, gateway, written
from unspool import Message
from unspool.formats import all_formats

NAMED = {"type": "function", "function": {"name": "weather"}}
ALLOWED = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [NAMED]}}
TOOLS = [tool("weather", city="string", days="integer"), tool("now")]
STRICT = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
BODY = {"messages": [{"role": "user", "content": "?"}], "tools": TOOLS, "enable_thinking": True}

# The scripted engine ignores its grammar and makes two calls. This many may reach the client.
CASES = [
    ({"tool_choice": "required"}, 2),
    ({"tool_choice": ALLOWED}, 2),
    ({"tools": STRICT}, 2),
    ({"tool_choice": NAMED}, 1),
    ({"parallel_tool_calls": False}, 1),
]


def template_for(format):
    """One that leaves reasoning open where the model's own does."""
    if not format.prompt.needs_template:
        return None
    opened = format.start.opening(True) == "reasoning"
    spoken = format.in_dialect(":opensource")
    return "{{ messages[0].content }}" + (spoken.reasoning_markers[0] if opened else "")


@pytest.mark.parametrize("format", [f for f in all_formats() if f.prompt], ids=lambda f: f.name)
async def test_each_constraint_is_sent_and_its_output_read(format):
    name, answer = format.name, Message("Hm." * bool(format.reasoning_markers), '{"a": 1}')
    calling = Message(answer.reasoning, "", CALLING.tool_calls)
    outputs = [written(calling, name)] * len(CASES) + [written(answer, name)] * 2
    outputs.append(written(calling, name))
    async with (
        gateway(*outputs, model=name, template=template_for(format)) as (url, engine),
        httpx2.AsyncClient(trust_env=False, verify=False) as http,
    ):

        async def ask(fields):
            reply = await http.post(f"{url}/v1/chat/completions", json=BODY | fields)
            assert reply.status_code == 200, reply.text
            grammar = engine.requests[-1][1]["response_format"]
            assert grammar["type"] == "structural_tag"
            assert grammar == unspool.structural_tag(BODY | fields, name)
            return reply.json()["choices"][0]["message"]

        for fields, count in CASES:
            calls = (await ask(fields)).get("tool_calls") or []
            arguments = [json.loads(call["function"]["arguments"]) for call in calls]
            assert arguments == [json.loads(c.arguments) for c in CALLING.tool_calls[:count]]
        for fields in ({"response_format": {"type": "json_object"}}, {"tool_choice": "none"}):
            assert (await ask(fields))["content"] == answer.content
        reply = await http.post(f"{url}/v1/chat/completions", json=BODY | {"tool_choice": "none"})
        assert (reply.status_code, reply.json()["error"]["code"]) == (502, "grammar_ignored")
