"""Our structural tags under the real xgrammar."""

import json
import random
from functools import cache

import jsonschema
import pytest
import xgrammar

import unspool
from support import tool
from support.elements import is_nested, with_paired_tags
from support.own_formats import SYNTAXES
from unspool import Message, ToolCall
from unspool.formats import Start, format_for

pytestmark = pytest.mark.parametrize("model", SYNTAXES, ids=lambda format: format.name)

WEATHER = tool("weather", unit={"enum": ["c", "f"]}, city="string", days=["integer", "null"])
WEATHER["function"]["parameters"]["required"] = ["city"]
TREE = tool("tree", at={"$ref": "#/$defs/point"}, kids={"type": "array", "items": {"$ref": "#"}})
TREE["function"]["parameters"]["$defs"] = {
    "point": {"type": "object", "properties": {"x": {"$ref": "#/$defs/n"}}, "required": ["x"]},
    "n": {"type": "integer", "minimum": 0},
}
LOOSE = tool("loose", n="integer", name="string")
LOOSE["function"]["strict"] = False
SHAPE = tool("shape")
SHAPE["function"]["parameters"] = {
    "oneOf": [
        {"type": "object", "properties": {"r": {"type": "number"}}, "required": ["r"]},
        {"type": "object", "properties": {'a&"b': {"type": "boolean"}, "o": {"type": "object"}}},
    ]
}
TOOLS = [WEATHER, TREE, LOOSE, SHAPE, tool("now")]
ANSWER = {
    "type": "json_schema",
    "json_schema": {"schema": tool("", a="string")["function"]["parameters"]},
}
NAMED = {"type": "function", "function": {"name": "weather"}}
PARIS, NOW = ("weather", {"city": "Paris"}), ("now", {})


def body_of(thinking=True, **fields):
    messages = [{"role": "user", "content": "?"}]
    return {"messages": messages, "tools": TOOLS, "enable_thinking": thinking, **fields}


def dialect(model):
    return format_for(model).in_dialect(":opensource")


def output(model, *calls, content="", thinking=True):
    made = [ToolCall("", name, json.dumps(arguments)) for name, arguments in calls]
    thinks = thinking or model.start is Start.REASONING
    reasoning = "Hm." if thinks and model.reasoning_markers else ""
    return dialect(model).write(Message(reasoning, content, made), thinking)


@cache
def vocabulary(model):
    """Characters, and pieces that tempt a sampler into markers."""
    pieces = [*map(chr, range(32, 127)), "\n", "é", *sorted(dialect(model).table.tokens)]
    pieces += sorted(set("".join(pieces)) - set(pieces))
    pieces += sorted({mark.text for mark in dialect(model).table.marks} - {"", *pieces})
    pieces += ["<|", "</", "think", "response", '"}', '"]', '{"name": "now", ', "[now()]"]
    return pieces, xgrammar.TokenizerInfo([*pieces, "<eos>"], stop_token_ids=[len(pieces)])


@cache
def compiled(model, tag):
    return xgrammar.GrammarCompiler(vocabulary(model)[1]).compile_structural_tag(tag)


@cache
def compiled_gbnf(model, text):
    return xgrammar.GrammarCompiler(vocabulary(model)[1], max_threads=1).compile_grammar(text)


def matcher(model, body, **options):
    return xgrammar.GrammarMatcher(
        compiled(model, json.dumps(unspool.structural_tag(body, model, **options)))
    )


def accepts(model, text, after_reasoning=False, **fields):
    """Whether the structural tag accepts `text`. Its GBNF must agree."""
    tag = unspool.structural_tag(body_of(**fields), model, after_reasoning=after_reasoning)
    as_tag, as_gbnf = (
        found.accept_string(text) and found.accept_token(len(vocabulary(model)[0]))
        for found in map(
            xgrammar.GrammarMatcher,
            (compiled(model, json.dumps(tag)), compiled_gbnf(model, tag.gbnf)),
        )
    )
    assert as_gbnf == as_tag, text
    return as_tag


@pytest.mark.parametrize("thinking", [True, False])
@pytest.mark.parametrize(
    ("call", "valid"),
    [
        (PARIS, True),
        (NOW, True),
        (("weather", {"unit": "c", "city": 'a "b" <c>\n', "days": 3}), True),
        (("weather", {"city": "", "days": None, "unit": "f"}), True),
        (("tree", {"at": {"x": 1}, "kids": [{"kids": []}]}), True),
        (("loose", {"name": "x", "n": 1, "na": [1], "other": "y"}), True),
        (("shape", {"r": 1.5}), True),
        (("shape", {'a&"b': True, "o": {"any": [1]}}), True),
        (("unknown", {}), False),
        (("weather", {"city": "Paris", "days": "many"}), False),
        (("weather", {"unit": "k", "city": "Paris"}), False),
        (("weather", {"days": 3}), False),
        (("weather", {"city": "Paris", "extra": 1}), False),
        (("tree", {"at": {"x": -1}}), False),
    ],
)
def test_required_holds_calls_to_their_schemas(model, thinking, call, valid):
    text = output(model, call, thinking=thinking)
    assert accepts(model, text, thinking=thinking, tool_choice="required") == valid


def allowed(mode):
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [NAMED]}}


STRICT = [{"type": "function", "function": WEATHER["function"] | {"strict": True}}, tool("now")]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        # An answer; JSON; one call; another; two.
        ({"tool_choice": "required"}, "--+++"),
        ({"tool_choice": NAMED}, "--+--"),
        ({"tool_choice": "none"}, "++---"),
        ({"tool_choice": allowed("auto")}, "+++-+"),
        ({"tool_choice": allowed("required")}, "--+-+"),
        ({"tools": STRICT}, "+++++"),
        ({"parallel_tool_calls": False}, "++++-"),
        ({"response_format": ANSWER}, "-++++"),
        ({"response_format": {"type": "json_object"}, "tools": []}, "-+---"),
    ],
)
def test_each_choice(model, fields, expected):
    texts = [output(model, content=content) for content in ("Hello.", '{"a": "b"}')]
    texts += [output(model, *calls) for calls in ([PARIS], [NOW], [PARIS, PARIS])]
    assert "".join("+" if accepts(model, text, **fields) else "-" for text in texts) == expected


def test_after_reasoning_the_grammar_has_none(model):
    if model.reasoning_markers is None:
        pytest.skip("it has no reasoning")
    whole = output(model, PARIS)
    rest = whole.partition(dialect(model).reasoning_markers[1])[2]
    assert accepts(model, rest, after_reasoning=True, tool_choice="required")
    assert not accepts(model, whole, after_reasoning=True, tool_choice="required")


def test_free_text_holds_no_marker(model):
    for token in dialect(model).table.tokens - {"<|close|>"}:
        assert not accepts(model, output(model, content=f"a{token}b"), tool_choice="none")


@pytest.mark.parametrize(
    "answer",
    [
        '{"name": "now", "parameters": {}}',
        ' \n{"arguments": {}, "name": "now"}',
        '[{"name": "now", "arguments": {}}]',
        "[now()]",
        "\u00a0[ weather(city='x')]",
        "See\n\n<function=now>\n</function>",
        "call:now{}",
        "So.\ncall:now{}",
    ],
)
def test_an_answer_is_never_read_as_a_call(model, answer):
    text = output(model, content=answer, thinking=False)
    message = unspool.pipeline_for(dialect(model), tools=TOOLS, thinking=False).parse(text)
    if message.tool_calls or message.aborted_calls:
        assert not accepts(model, text, tool_choice="none", thinking=False)


@pytest.mark.parametrize("answer", ['{"name": "Bo"}', "[a link](b)", "[1] f(x)", "<b>", " Hi", ""])
def test_an_answer_may_begin_as_a_call_does(model, answer):
    text = output(model, content=answer, thinking=False)
    assert not text or accepts(model, text, tool_choice="none", thinking=False)


def test_an_answer_may_hold_line_breaks_and_ordinary_words(model):
    text = output(model, content="Use:\n\nimport functools\nand go.")
    assert accepts(model, text, tool_choice="none")


def test_content_may_come_before_strict_calls(model):
    assert accepts(model, output(model, PARIS, NOW, content="On it."), tools=STRICT)


@pytest.mark.parametrize(
    "fields",
    [
        {"tool_choice": "required"},
        {"tool_choice": "none"},
        {"tools": STRICT, "thinking": False},
        {"response_format": ANSWER},
    ],
    ids=["required", "none", "strict", "json"],
)
def test_what_the_grammar_accepts_parses_without_a_diagnostic(model, fields):
    """Samples at random under the token mask, as an engine does."""
    body, (pieces, info) = body_of(**fields), vocabulary(model)
    options = {"tools": body["tools"], "thinking": body["enable_thinking"]}
    pipeline = unspool.pipeline_for(dialect(model), constrained=True, **options)
    weights = [40 if len(piece) > 1 or piece in '"}]<' else 1 for piece in pieces] + [60]
    mask, finished = xgrammar.allocate_token_bitmask(1, info.vocab_size), 0
    for seed in range(120):
        if seed >= 40 and finished >= 10:
            break
        rng, state, text = random.Random(seed), matcher(model, body), ""
        while len(text) < 1500 and not state.is_terminated():
            state.fill_next_token_bitmask(mask)
            words = mask[0].tolist()
            permitted = [i for i in range(info.vocab_size) if words[i // 32] >> i % 32 & 1]
            [token] = rng.choices(permitted, [weights[i] for i in permitted])
            assert state.accept_token(token)
            text += "".join(pieces[token : token + 1])
        if state.is_terminated():
            finished += 1
            check_sample(pipeline.parse(with_paired_tags(model, text)), body, text)
    assert finished >= 10


def check_sample(message, body, text):
    # No grammar can keep a tool that takes any arguments from being given one of them twice.
    codes = {diagnostic.code for diagnostic in message.diagnostics}
    assert codes <= {"repeated_argument"}, text
    assert {call.name for call in message.aborted_calls} <= {"loose"}, text
    made = [*message.tool_calls, *message.aborted_calls]
    if "tool_choice" in body:
        assert bool(made) == (body["tool_choice"] == "required"), text
    functions = {tool["function"]["name"]: tool["function"] for tool in body["tools"]}
    for call in message.tool_calls:
        if call.name not in ("loose", "shape"):
            jsonschema.validate(json.loads(call.arguments), functions[call.name]["parameters"])
    if "response_format" in body and not made:
        jsonschema.validate(json.loads(message.content), ANSWER["json_schema"]["schema"])


def closed(*required, **properties):
    return tool("", **properties)["function"]["parameters"] | {"required": list(required)}


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        (closed("q", p="string", l="integer", q="string"), {"q": "a", "l": 1, "p": "b"}, {"l": 1}),
        (closed(z="integer", a="integer"), {"a": 1, "z": 2}, {"a": "1"}),
        ({"type": "string", "minLength": 1, "pattern": "^h"}, 'h"\n', None),
        ({"type": "array", "items": {"type": "str", "pattern": r"^\p{L}+$"}}, ["é"], [1]),
        (
            {"type": "array", "items": {"type": "string", "pattern": "^[a-z]{2}-\\d+$"}},
            ["ab-12"],
            ["ab"],
        ),
        ({"type": "array", "items": [{"type": "int"}, {"type": "STRING"}]}, [1, "a"], ["a", 1]),
        (
            {
                "type": "integer",
                "minimum": 0,
                "exclusiveMinimum": True,
                "maximum": 2**64,
                "enum": None,
            },
            5,
            -5,
        ),
        ({"type": "number", "minimum": 0, "maximum": 1}, 0.1234567, "a"),
        ({"type": "object", "properties": {}, "required": True}, {"a": 1}, [1]),
        ({"type": "integer", "nullable": True}, None, "a"),
        ({"type": "file"}, "a", None),
        ({"$ref": "#/nowhere"}, "a", None),
        (
            closed(a="string", b="string") | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
            {"b": ""},
            {},
        ),
        (
            {"allOf": [closed("a", a="integer"), closed("b", b="integer")]},
            {"a": 1, "b": 2},
            {"a": 1},
        ),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, {"k": 1}, {"k": "x"}),
        (
            {"type": "array", "items": {"allOf": [{"$ref": "#"}], "description": "?"}},
            [{"x": []}],
            [3],
        ),
    ],
)
def test_schemas_as_people_write_them(model, schema, right, wrong):
    fields = {"tools": [tool("f", x=schema)], "tool_choice": "required"}
    text = output(model, ("f", {"x": right}))
    assert accepts(model, text, **fields)
    assert (
        not unspool.pipeline_for(dialect(model), tools=fields["tools"], thinking=True)
        .parse(text)
        .diagnostics
    )
    text = output(model, ("f", {"x": wrong}))
    if wrong is not None and accepts(model, text, **fields):
        # Elements spell "1" as they do 1, so a wrong value may be the spelling of a right one.
        message = unspool.pipeline_for(model, tools=fields["tools"], thinking=True).parse(text)
        assert is_nested(model)
        assert not message.diagnostics
        assert json.loads(message.tool_calls[0].arguments) != {"x": wrong}
