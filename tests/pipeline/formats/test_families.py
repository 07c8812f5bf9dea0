"""What is peculiar to the other families, beyond the conformance suite's samples."""

import pytest

import unspool
from support import tool
from support.streams import calls_of, codes_of, frames_of, message_of
from support.vocabularies import stand_in
from unspool import ArgumentsDelta, CallEnd, CallStart, ContentDelta, TokenDelta
from unspool.testing import check_chunkings

TOOLS = [tool("f", a="string", n="integer"), tool("g")]
F, G = ("f", {"n": 1}), ("g", {})
BARE = '{"name": "f", "parameters": {"n": 1}}'
Q = '<|"|>'


def read(format, text, **options):
    return check_chunkings(
        unspool.pipeline_for(format, tools=TOOLS, thinking=False, **options), text, cuts=40
    )


@pytest.mark.parametrize(
    ("format", "text", "content", "calls", "codes"),
    [
        ("hermes", '<tool_call>{"arguments": {"n": 1}, "name": "f"}</tool_call>', "", [F], []),
        (
            "hermes",
            '<tool_call>{"name": "g", "arguments": {}, "why": [1, {"a": 2}]}</tool_call>',
            "",
            [G],
            ["stray_text"],
        ),
        (
            "hermes",
            '<tool_call>{"name": "f", "arguments": "{}"}</tool_call>',
            "",
            [("f", {})],
            ["irregular_syntax"],
        ),
        ("hermes", '<tool_call>{"name": "f", "name": "g"}</tool_call>', "", [], ["malformed_call"]),
        ("hermes", '<tool_call>{"arguments": {}}</tool_call>', "", [], ["malformed_call"]),
        (
            "hermes",
            '<tool_call>{"name": "g"}\n<tool_call>{"name": "g"}</tool_call>',
            "",
            [G, G],
            ["missing_marker"],
        ),
        ("llama3", f"{BARE}; {BARE}\n{BARE} Done.", " Done.", [F] * 3, []),
        (
            "llama3",
            '{"name": "Bo", "age": 3}\n{"name": "Al"}<|eot_id|>',
            '{"name": "Bo", "age": 3}\n{"name": "Al"}',
            [],
            [],
        ),
        ("llama3", '{"name": "f", "parameters": 3}', '{"name": "f", "parameters": 3}', [], []),
        ("llama3", " {x} it's<|eot_id|>", " {x} it's", [], []),
        ("llama3", f"Use {BARE}", f"Use {BARE}", [], []),
        ("llama3", "<|python_tag|>print(1)", "", [], ["invalid_json"]),
        ("llama4", "[1, 2] and [f(n=1)]", "[1, 2] and [f(n=1)]", [], []),
        ("llama4", "[f(x) for x in xs]", "[f(x) for x in xs]", [], []),
        ("llama4", "[f(n=1,), g()] It's done.<|eot|>", " It's done.", [F, G], []),
        (
            "llama4",
            "[f(a='''x')]\\N{BULLET}\\x41\\q''', n=-.5e3)]",
            "",
            [("f", {"a": "x')]•A\\q", "n": -500})],
            [],
        ),
        ("llama4", "[f(n=x), g()]", "", [G], ["malformed_call"]),
        ("llama4", "[f(n=1, n=2)]", "", [], ["repeated_argument"]),
        ("llama4", "[f(n=1), g()", "", [F, G], ["missing_marker"]),
        (
            "gemma4",
            f"<|tool_call>call:f{{a:{Q}\\n}}{Q}}}<tool_call|>",
            "",
            [("f", {"a": "\\n}"})],
            [],
        ),
        ("gemma4", "<|tool_call>call:f{n:1<tool_call|>", "", [], ["malformed_call"]),
        (
            "mistral",
            'A <s>b</s>[1][TOOL_CALLS]f{"n": 1} c</s>',
            "A <s>b</s>[1] c",
            [F],
            ["missing_marker"],
        ),
        ("mistral", '[TOOL_CALLS]f[ARGS]{"n": [TOOL_CALLS]g[ARGS]{}', "", [G], ["malformed_call"]),
        ("mistral_v3", '{"name": "g"} [TOOL_CALLS] [{"name": "g"}] b', '{"name": "g"}  b', [G], []),
        ("harmony", "Hello.<|return|>", "Hello.", [], ["missing_marker"]),
        ("harmony", "<|channel|>final <|constrain|>json<|message|>{}<|return|>", "{}", [], []),
        ("harmony", "<|channel|>commentary to=g<|message|><|call|>", "", [G], ["irregular_syntax"]),
        (
            "harmony",
            "<|channel|>analysis to=browser.open<|message|>{}<|call|>",
            "",
            [],
            ["malformed_call"],
        ),
        (
            "qwen3_coder",
            "Write <function=f> or </parameter>.",
            "Write <function=f> or </parameter>.",
            [],
            [],
        ),
        (
            "hermes",
            "Use `<tool_call>` or <tool_call> here.",
            "Use `<tool_call>` or <tool_call> here.",
            [],
            [],
        ),
        (
            "hermes",
            '<tool_call>{"name": "f", "args": {}}</tool_call>',
            "",
            [],
            ["stray_text", "malformed_call"],
        ),
        ("mistral", '[TOOL_CALLS] [{"name": "g"}]', "", [G], ["irregular_syntax"]),
        (
            "mistral_v3",
            '[TOOL_CALLS][{"name": "g", "arguments": {}, "id": "abcdefghi"}]',
            "",
            [G],
            [],
        ),
        (
            "llama4",
            "[dict(a=1) for x in y]",
            "",
            [],
            ["unknown_tool", "irregular_syntax", "malformed_call"],
        ),
        ("llama4", "[g()<|eot|>", "", [G], ["missing_marker"]),
        ("gemma4", "<|channel>thought<channel|>Hi", "Hi", [], []),
        (
            "harmony",
            "<|channel|>commentary to=assistant<|channel|>final<|message|>Hi",
            "Hi",
            [],
            ["missing_marker"],
        ),
        (
            "harmony",
            "<|channel|>analysis<|message|>r<|start|>assistant to=functions.g<|message|>{}",
            "",
            [G],
            ["unclosed_reasoning"],
        ),
        ("hy_v4", "<tool_calls><tool_call>g</tool_call></tool_calls><｜hy_end｜>", "", [G], []),
    ],
)
def test_output(format, text, content, calls, codes):
    message = read(format, text)
    assert (message.content, calls_of(message), codes_of(message)) == (content, calls, codes)


def test_a_json_answer_flows_once_it_cannot_be_a_call_and_has_its_span():
    assert frames_of("llama3", ['{"city":', ' "O'])[1] == [ContentDelta(' "O')]
    tokenizer = stand_in("llama3")
    ids = tokenizer.encode('{"a": 1}')
    assert message_of("llama3", [TokenDelta(None, ids)], tokenizer=tokenizer).spans.content == (
        (0, len(ids)),
    )


def test_under_tool_choice_none_a_json_answer_stays_and_a_call_goes():
    assert read("llama3", '{"name": "Bo"}', tool_choice="none").content == '{"name": "Bo"}'
    message = read("llama3", BARE, tool_choice="none")
    assert (message.content, codes_of(message)) == ("", ["forbidden_call"])


def test_pythonic_calls_end_together_and_never_interleave():
    frames = frames_of("llama4", ["[f(n=1)", ", g()", "]"])
    assert [
        [type(event) for event in frame if type(event) is not ArgumentsDelta]
        for frame in frames[:3]
    ] == [
        [CallStart],
        [],
        [CallEnd, CallStart, CallEnd],
    ]


def test_mistrals_own_id_is_kept():
    assert (
        read("mistral", "[TOOL_CALLS]g[CALL_ID]abcdefghi[ARGS]{}").tool_calls[0].id == "abcdefghi"
    )


def test_a_missing_prompt_is_named():
    body = {"messages": [{"role": "user"}], "tools": TOOLS, "tool_choice": "required"}
    with pytest.raises(unspool.UsageError, match="mute has no prompt"):
        unspool.render(body, unspool.Format("mute"))
