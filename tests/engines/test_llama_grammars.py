"""Every format's GBNF on a real llama-server, which writes freely if it cannot read a grammar.

What the GBNF accepts is compared with the structural tag in `test_xgrammar` and
`test_value_grammars`.
"""

import json
import os

import httpx2
import jsonschema
import pytest

import unspool
from support import tool
from support.namespace import needs_namespace
from support.own_formats import SYNTAXES
from support.real_model import llama_server
from unspool.engines import LlamaServer

pytestmark = needs_namespace

UNLIKELY = "~qzjx"
HARD = tool(
    "hard",
    note={"type": "string", "minLength": 2, "maxLength": 5000},
    code={"type": "string", "pattern": r"^(a*|[\]^-])*\d{2,3}$"},
    day={"type": "string", "format": "date"},
    share={"type": "number", "minimum": -0.5, "exclusiveMaximum": 12},
    many={"type": "array", "items": {"type": "integer"}, "minItems": 2500, "maxItems": 9000},
    kids={"type": "array", "items": {"$ref": "#"}, "maxItems": 3000},
    odd={"enum": ["", 'a"\\\n\0#', "東京😀", None, [1]]},
    snake_case={"type": "object", "additionalProperties": {"type": "boolean"}},
    anything={},
)
WEATHER = tool("get_weather", city="string", days=["integer", "null"])
WEATHER["function"]["parameters"]["required"] = ["city"]
LOOSE = {"type": "function", "function": tool("loose", n="integer")["function"] | {"strict": False}}
STRICT = {"type": "function", "function": WEATHER["function"] | {"strict": True}}


def answer_in(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


REQUESTS = [
    {"tool_choice": "required", "tools": [HARD, WEATHER, LOOSE, tool("now")]},
    {"tool_choice": {"type": "function", "function": {"name": "get_weather"}}},
    {"tool_choice": "none"},
    {"parallel_tool_calls": False, "enable_thinking": False},
    {"tools": [STRICT]},
    {"response_format": {"type": "json_object"}, "enable_thinking": False},
    answer_in(HARD["function"]["parameters"]),
]


def body_of(question="?", **fields):
    return {"messages": [{"role": "user", "content": question}], "tools": [WEATHER]} | fields


@pytest.fixture(scope="module")
def url():
    with llama_server() as address:
        yield address


def is_read(url, gbnf):
    """Whether the grammar is enforced, once it has to begin with something unlikely."""
    grammar = gbnf.replace("root ::= ", f'root ::= "{UNLIKELY}" ', 1)
    body = {"prompt": "One two", "n_predict": 1, "temperature": 0, "grammar": grammar}
    reply = httpx2.post(url + "/completion", json=body, timeout=120, trust_env=False)
    return reply.status_code == 200 and reply.json()["content"].startswith(UNLIKELY[0])


@pytest.mark.parametrize("format", SYNTAXES, ids=lambda format: format.name)
def test_the_server_reads_each_grammar(url, format):
    for fields in REQUESTS:
        assert is_read(url, unspool.structural_tag(body_of(**fields), format).gbnf), fields


@pytest.mark.parametrize("rules", ['a_b\na_b ::= "a"', '"a"{3000}', "gone", 'a\na ::= a "a" | "b"'])
def test_a_broken_grammar_would_be_noticed(url, rules):
    assert not is_read(url, f"root ::= {rules}\n")


async def reply_to(url, question, **fields):
    """As a library user gets it."""
    folder = os.environ["REAL_MODEL"].removesuffix(".gguf")
    model = unspool.load(folder, tokenizer=folder)
    turn = unspool.prepare(body_of(question, **fields), model)
    prompt = turn.prompt.encode(model.vocabulary)
    options = {"grammar": turn.grammar, "markers": turn.markers, "temperature": 0, "max_tokens": 40}
    return await unspool.collect(turn.pipeline(LlamaServer(url).complete(prompt, **options)))


async def test_a_call_is_forced(url):
    message = await reply_to(url, "Say hi.", tool_choice="required", parallel_tool_calls=False)
    assert [call.name for call in message.tool_calls] == ["get_weather"]


async def test_with_no_call_allowed_the_model_writes_prose(url):
    message = await reply_to(url, "What is the weather in Oslo?", tool_choice="none")
    assert len(message.content.split()) > 3
    assert not [*message.tool_calls, *message.aborted_calls]


async def test_an_answer_fits_its_schema(url):
    schema = tool("", zq={"enum": ["x", "y"]})["function"]["parameters"] | {"required": ["zq"]}
    message = await reply_to(url, "Bob is 31 years old.", tools=None, **answer_in(schema))
    assert not message.reasoning
    jsonschema.validate(json.loads(message.content), schema)
