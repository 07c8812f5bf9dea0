"""What each format does with output that its template would never write."""

import pytest

import unspool
from support import tool
from support.streams import calls_of, codes_of
from unspool.testing import check_chunkings

TOOLS = [tool("read_file", path="string", n="integer"), tool("f"), tool("ab"), tool("a_b")]
SHORTHAND = {
    "kimi_k2": {
        "S[": "<|tool_calls_section_begin|>",
        "]S": "<|tool_calls_section_end|>",
        "C[": "<|tool_call_begin|>",
        "]C": "<|tool_call_end|>",
        "|A|": "<|tool_call_argument_begin|>",
    },
    "kimi_k3": {"[/": "<|close|>", "[": "<|open|>", "]": "<|sep|>"},
    "hy_v3": {},
}
F = [("f", {})]
K3_CALL = '[/response][tools][call tool="f" index="1"]{}[/call][/tools][/message]'
HY_CALL = "<tool_calls><tool_call>read_file<tool_sep>{}</tool_call></tool_calls>"


def read(format, text, finish_reason="stop", **options):
    for short, marker in SHORTHAND[format].items():
        text = text.replace(short, marker)
    options = {"tools": TOOLS, "thinking": False} | options
    return check_chunkings(unspool.pipeline_for(format, **options), text, finish_reason, cuts=40)


@pytest.mark.parametrize(
    ("format", "text", "reasoning", "content", "codes"),
    [
        ("kimi_k2", "<think>a</think>b<think>c</think>d", "ac", "bd", []),
        ("kimi_k2", "a", "a", "", ["unclosed_reasoning"]),
        (
            "kimi_k2",
            "a</think>S[]S</think>b",
            "a",
            "b",
            ["empty_section", "misplaced_marker"],
        ),
        ("kimi_k2", " a\n</think>\n\nb ", " a\n", "\n\nb ", []),
        ("kimi_k2", "</think>a<|im_end|>b", "", "a", ["stray_text"]),
        ("kimi_k2", "</think>a<|tool_ca", "", "a<|tool_ca", []),
        ("kimi_k2", "</think>a <|> b [EOS] <", "", "a <|> b [EOS] <", []),
        ("kimi_k3", "[think]a[/think][response]b", "a", "b", ["misplaced_marker"]),
        ("kimi_k3", "a[/think]b", "a", "b", ["missing_marker"]),
        ("kimi_k3", "a<|close|>thinkb", "a", "b", ["missing_marker"] * 2),
        ("kimi_k3", "a[/response][/message]", "a", "", ["unclosed_reasoning"]),
        ("kimi_k3", "a[/ think ] [ response ]b[/ response ] [/ message ] ", "a", "b", []),
        (
            "kimi_k3",
            '[/think][response]a[x y="1"]b]c[/caller]',
            "",
            "abc",
            ["misplaced_marker"] * 3,
        ),
        ("kimi_k3", "[/think][response]a[/response<|se", "", "a", ["missing_marker"]),
        (
            "kimi_k3",
            "[/think][response]a[/response][tools][/tools]b",
            "",
            "ab",
            ["empty_section", "missing_marker"],
        ),
        ("hy_v3", "a</think:x1>b </think> <tool_calls>", "a", "b </think> <tool_calls>", []),
        ("hy_v3", "a</think>b</think:x1><｜hy_eos｜>", "a", "b</think:x1>", []),
    ],
)
def test_channels(format, text, reasoning, content, codes):
    message = read(format, text, thinking=True)
    assert (message.reasoning, message.content, codes_of(message)) == (reasoning, content, codes)


@pytest.mark.parametrize(
    ("format", "text", "calls", "codes"),
    [
        ("kimi_k2", "S[C[functions.f:0|A| {} ]C]S", F, []),
        (
            "kimi_k2",
            "<|tool_call_section_begin|>C[functions.f:0|A|]C<|tool_call_section_end|>",
            F,
            ["irregular_syntax"],
        ),
        ("kimi_k2", "S[C[functions.f:0|A|{}]S", F, ["missing_marker"]),
        ("kimi_k2", "S[C[functions.f:0|A|{}C[functions.f:1|A|{}]C]S", F * 2, ["missing_marker"]),
        ("kimi_k2", "C[functions.f:0|A|{}]C]S", F, ["missing_marker"]),
        ("kimi_k2", "S[ noise C[functions.f:0|A|{}]C", F, ["stray_text", "missing_marker"]),
        ("kimi_k2", "S[C[functions.f:0|A|{}", F, ["missing_marker"]),
        ("kimi_k2", "S[C[functions.f:0|A|{}<|im_end|>", F, ["missing_marker"]),
        ("kimi_k2", "S[C[functions.new:0|A|{}]C]S", [], ["unknown_tool"]),
        ("kimi_k2", "S[C[functions_read_file_3|A|{}]C]S", [("read_file", {})], ["recovered_name"]),
        ("kimi_k2", "S[C[functions_a_b_3|A|{}]C]S", [], ["malformed_call"]),
        ("kimi_k2", "S[C[3|A|{}]C]S", [], ["malformed_call"]),
        (
            "kimi_k2",
            'S[C[functions.f:0|A|{"a": "x"y"}]CC[functions.f:1|A|{}]C]S',
            F,
            ["invalid_json"],
        ),
        ("kimi_k2", 'S[C[functions.f:0|A|{"a": 1]CC[functions.f:1|A|{}]C]S', F, ["invalid_json"]),
        ("kimi_k2", "S[C[functions.f:0|A|{}}]CC[functions.f:1|A|[1]]C]S", [], ["invalid_json"] * 2),
        ("kimi_k2", 'S[C[functions.f:0|A|{"a": NaN}]C]S', [], ["invalid_json"]),
        ("kimi_k2", 'S[C[functions.f:0|A|{"a": 1, "\\u0061": 2}]C]S', [], ["repeated_argument"]),
        (
            "kimi_k2",
            'S[C[functions.f:0|A|{"a": "\n\t"}]C]S',
            [("f", {"a": "\n\t"})],
            ["control_character"],
        ),
        ("kimi_k2", "S[C[functions.f:0|A|{}]CC[functions.f:0|A|{}]C]S", F * 2, ["repeated_id"]),
        ("kimi_k3", K3_CALL.format('[json type="object"]{"a":1}[/json]'), [("f", {"a": 1})], []),
        ("kimi_k3", K3_CALL.format('[json type="object"]oops[/json]'), [], ["invalid_json"]),
        (
            "kimi_k3",
            K3_CALL.format('[argument key="&amp;quot;"]4[/argument]'),
            [("f", {"&quot;": "4"})],
            [],
        ),
        (
            "kimi_k3",
            K3_CALL.format('[argument key="a" type="number"]NaN[/argument]'),
            [("f", {"a": "NaN"})],
            ["mistyped_value"],
        ),
        (
            "kimi_k3",
            K3_CALL.format('[argument key="a"][/argument]' * 2),
            [("f", {"a": ""})],
            ["repeated_argument"],
        ),
        ("kimi_k3", K3_CALL.format("[argument ]a[/argument]"), [], ["malformed_call"]),
        ("kimi_k3", K3_CALL.format("").replace('"f"', '""'), [], ["malformed_call"]),
        ("kimi_k3", K3_CALL.format("").replace("[/call]", "[/call"), F, ["missing_marker"]),
        (
            "kimi_k3",
            K3_CALL.format("").partition("][/tools")[0],
            F,
            ["cut_marker", "missing_marker"],
        ),
        (
            "hy_v3",
            HY_CALL.format("").replace("<tool_sep>", ""),
            [("read_file", {})],
            ["missing_marker"],
        ),
        ("hy_v3", HY_CALL.format("path=a"), [], ["malformed_call"]),
        ("hy_v3", HY_CALL.format("<arg_key>n</arg_key>"), [], ["malformed_call"]),
        (
            "hy_v3",
            HY_CALL.format("<arg_key> k </arg_key><arg_value>1</arg_value> !</arg_value>"),
            [("read_file", {" k ": "1</arg_value> !"})],
            ["quoted_marker"],
        ),
    ],
)
def test_calls(format, text, calls, codes):
    message = read(format, text)
    assert (calls_of(message), codes_of(message), message.content) == (calls, codes, "")
    assert message.finish_reason == ("tool_calls" if calls else "stop")


def test_json_arguments_pass_as_written():
    arguments = '{ "n":1.10,\n"s" : "\\u00e9" }'
    assert (
        read("kimi_k2", f"S[C[functions.f:0|A|{arguments}]C]S").tool_calls[0].arguments == arguments
    )


def test_a_broken_call_is_reported_whole():
    message = read("kimi_k2", "S[C[functions.f:0|A|{oops}]C]S")
    assert message.aborted_calls[0].raw.endswith("{")
    assert message.diagnostics[0].raw.endswith("{oops}<|tool_call_end|>")


def test_under_tool_choice_none_a_call_is_aborted():
    message = read("kimi_k2", "aS[C[functions.f:0|A|{}]C]Sb", tool_choice="none")
    assert (message.content, codes_of(message)) == ("ab", ["forbidden_call"])
    assert (message.tool_calls, message.finish_reason) == ([], "stop")
    assert [(call.index, call.code) for call in message.aborted_calls] == [(None, "forbidden_call")]


@pytest.mark.parametrize("reason", ["length", "abort"])
def test_only_a_natural_stop_becomes_tool_calls(reason):
    message = read("kimi_k2", "S[C[functions.f:0|A|{}]C]S", reason)
    assert (calls_of(message), message.finish_reason) == (F, reason)


def test_a_call_with_no_section_does_not_take_the_answer_with_it():
    message = read("kimi_k2", "a C[functions.f:0|A|{}]C C[functions.f:1|A|{}]C b")
    assert (message.content, calls_of(message)) == ("a  b", F * 2)


def test_a_well_formed_header_is_never_taken_for_another_tool():
    message = read("kimi_k2", "S[C[functions.f2:0|A|{}]C]S")
    assert (message.tool_calls, message.aborted_calls[0].name) == ([], "f2")


def test_a_value_with_no_closer_does_not_swallow_the_next_call():
    body = '[argument key="a"]x[/call][call tool="f"][argument key="b"]y[/argument]'
    message = read("kimi_k3", K3_CALL.format(body))
    assert calls_of(message) == [("f", {"a": "x"}), ("f", {"b": "y"})]
    assert set(codes_of(message)) == {"missing_marker"}


@pytest.mark.parametrize(("text", "failed"), [("S[f:0{}]C]S", 1), ("S[", 1), ("S[ ]S", 0)])
def test_a_section_with_something_in_it_and_no_call_is_a_failed_call(text, failed):
    assert len(read("kimi_k2", text).aborted_calls) == failed
