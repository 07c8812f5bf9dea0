"""Slips by their kind, in every format: one reading is delivered, and wrong data never is."""

import json
import re

import pytest

import unspool
from support import tool
from support.own_formats import SYNTAXES
from support.streams import calls_of, codes_of
from unspool import Message, ToolCall
from unspool.formats import Tagged, format_for
from unspool.testing import check_chunkings

pytestmark = pytest.mark.usefixtures("unlogged")
every_syntax = pytest.mark.parametrize("format", SYNTAXES, ids=lambda format: format.name)
TAGGED = [format for format in SYNTAXES if isinstance(format.calls, Tagged)]
every_tagged = pytest.mark.parametrize("format", TAGGED, ids=lambda format: format.name)

TRAIN = tool("find_train", origin="string", dest="string", seats="integer")
TRAIN["function"]["parameters"]["required"] = ["origin"]
LEG = tool("", to="string", n="integer")["function"]["parameters"]
TRAIN["function"]["parameters"]["properties"] |= {
    "via": {"type": "array", "items": {"type": "string"}},
    "legs": {"type": "array", "items": LEG},
}
TOOLS = [TRAIN, tool("list_jobs")]
FIRST = ("find_train", {"origin": "Ulm", "dest": "Bad Ems", "seats": 2})
CALLS = [FIRST, ("list_jobs", {}), ("find_train", {"origin": "Jena"})]


def written(format, calls):
    made = [ToolCall("", name, json.dumps(arguments)) for name, arguments in calls]
    return format.write(Message(tool_calls=made), thinking=False)


def read(format, text, finish_reason="stop", cuts=6, **options):
    pipeline = unspool.pipeline_for(format, **{"tools": TOOLS, "thinking": False} | options)
    return check_chunkings(pipeline, text, finish_reason, cuts=cuts)


def slips_of(format, text):
    """The text with one marker missing, doubled, or short of its last character."""
    markers = {mark.text.strip() for mark in format.table.marks if len(mark.text.strip()) > 2}
    pattern = "|".join(map(re.escape, sorted(markers, key=len, reverse=True)))
    for found in re.finditer(pattern, text):
        for spelling in ("", found[0] * 2, found[0][:-1]):
            yield text[: found.start()] + spelling + text[found.end() :]


@every_syntax
def test_one_slip_in_any_marker_never_delivers_wrong_data(format):
    pipeline = unspool.pipeline_for(format, tools=TOOLS, thinking=False)
    for text in slips_of(format, written(format, CALLS)):
        message = pipeline.parse(text)
        known = [call for call in calls_of(message) if call[0] in ("find_train", "list_jobs")]
        assert all(call in CALLS for call in known), text
        assert known == CALLS or message.diagnostics or message.content, text


@pytest.mark.parametrize("name", ["kimi_k2", "deepseek_v3_1", "mistral", "harmony"])
@pytest.mark.parametrize(("times", "code"), [(0, "missing_marker"), (2, "misplaced_marker")])
def test_the_marker_before_json_arguments_may_be_missing_or_doubled(name, times, code):
    format = format_for(name)
    separator = getattr(format.calls.arguments, "text", format.calls.arguments)
    message = read(format, written(format, CALLS).replace(separator, separator * times))
    assert (calls_of(message), message.aborted_calls) == (CALLS, [])
    assert codes_of(message) == [code] * 3


@every_tagged
def test_a_slip_in_a_values_closing_marker_is_mended(format):
    text = written(format, CALLS)
    closer = re.search(r"Ulm\s*(.*?>)(?![a-z])", text)[1]
    for found in re.finditer(re.escape(closer), text):
        for spelling in ("", closer * 2, f"{closer}\n{closer}"):
            message = read(format, text[: found.start()] + spelling + text[found.end() :])
            assert (calls_of(message), message.aborted_calls) == (CALLS, []), spelling
            assert message.diagnostics


@every_tagged
def test_a_value_may_quote_an_argument_or_a_whole_call(format):
    other = written(format, [("other", {"x": "@"})])
    head = re.search(r"other.*?(<[^<]*x.*?)\s*@", other, re.DOTALL)[1]
    for value in (f"a\n{head}b", f"Use {head} here.", f"Like so:\n{other}\nDone."):
        calls = [("find_train", {"origin": value, "seats": 1})]
        assert calls_of(read(format, written(format, calls))) == calls


@every_tagged
def test_an_argument_may_come_twice_only_with_one_value(format):
    text = written(format, [("find_train", {"origin": "Ulm", "dest": "Ulm"})])
    message = read(format, text.replace("dest", "origin"))
    assert calls_of(message) == [("find_train", {"origin": "Ulm"})]
    assert codes_of(message) == ["repeated_argument"]
    assert not read(format, text.replace("dest", "origin").replace("Ulm", "Ems", 1)).tool_calls


@every_syntax
def test_a_whole_call_with_no_closer_stands_only_at_a_natural_stop(format):
    text = written(format, [("find_train", {"origin": "Ulm"})])
    rest = text.index("Ulm")
    for end in range(rest, len(text) + 1):
        cut, stopped = (read(format, text[:end], reason, cuts=0) for reason in ("length", "stop"))
        assert calls_of(stopped) in ([], [("find_train", {"origin": "Ulm"})])
        assert len(cut.tool_calls) <= len(stopped.tool_calls)
        if cut.aborted_calls and stopped.tool_calls:
            assert "missing_marker" in codes_of(stopped)
    assert stopped.tool_calls


@every_tagged
def test_an_unclosed_call_needs_its_required_arguments(format):
    text = written(format, [("find_train", {"dest": "Ems", "origin": "Ulm"})])
    message = read(format, text[: text.rindex("<", 0, text.index("origin"))])
    assert (message.tool_calls, codes_of(message)[-1]) == ([], "cut_call")


Q = '<|"|>'
ULM_2 = [("find_train", {"origin": "Ulm", "seats": 2})]


@pytest.mark.parametrize(
    ("format", "body", "calls"),
    [
        ("gemma4", '{origin:"Ulm",seats:2}', ULM_2),
        ("gemma4", '{"origin": "Ulm", "seats": 2}', ULM_2),
        ("gemma4", "{origin:\u201cUlm\u201d,seats:2}", ULM_2),
        ("gemma4", "(origin='Ulm', seats=2)", ULM_2),
        ("gemma4", f"{{origin:{Q}Ulm{Q}; seats:2}}", ULM_2),
        ("gemma4", f"{{seats:2 origin:{Q}Ulm{Q}}}", ULM_2),
        ("gemma4", "{origin:Ulm,seats:2}", ULM_2),
        ("gemma4", "{origin:Bad Ems}", [("find_train", {"origin": "Bad Ems"})]),
        ("gemma4", "{origin:007}", [("find_train", {"origin": "007"})]),
        ("gemma4", "{origin:12:30}", [("find_train", {"origin": "12:30"})]),
        ("gemma4", "{origin:http://a.b/?c=d}", [("find_train", {"origin": "http://a.b/?c=d"})]),
        ("gemma4", "{origin:Ulmseats:2}", []),
        ("gemma4", "{origin:Ulm, or: Ems}", []),
        ("gemma4", "{origin:Ulm, Ems}", []),
        ("gemma4", "{seats:two}", []),
        ("gemma4", "{origin:'Ulm}", []),
        ("llama4", "(origin='Ulm' seats=2)", ULM_2),
        ("llama4", "(origin='Ulm', seats: 2)", ULM_2),
        ("llama4", "(origin=Ulm, seats=2)", ULM_2),
        ("llama4", "(origin='U' 'lm')", []),
        ("llama4", "(origin=['a' 'b'])", []),
        ("gemma4", "{origin:1.50}", [("find_train", {"origin": "1.50"})]),
        ("gemma4", "{origin:12 seats:2}", [("find_train", {"origin": "12", "seats": 2})]),
        ("llama4", "(origin=12)", [("find_train", {"origin": "12"})]),
        ("gemma4", f"({{origin:{Q}Ulm{Q},seats:2}})", ULM_2),
        ("gemma4", "{{seats:2,origin:Ulm}}", ULM_2),
        ("llama4", '({"origin": "Ulm", "seats": 2})', ULM_2),
        ("llama4", '({"city": "Ulm"})', []),
        ("llama4", '({"origin": "Ulm"}, seats=2)', []),
        ("gemma4", "{via:[Ems,7]}", [("find_train", {"via": ["Ems", "7"]})]),
        ("gemma4", "{legs:[{to:Ems,n:1}]}", [("find_train", {"legs": [{"to": "Ems", "n": 1}]})]),
        ("gemma4", "{legs:[{to:Ems, or: Ulm}]}", []),
        ("gemma4", "{legs:[Ems]}", []),
        ("llama4", "(via=[x for x in y])", []),
    ],
)
def test_literals(format, body, calls):
    wrapper = "<|tool_call>call:{}<tool_call|>" if format == "gemma4" else "[{}]"
    message = read(format, wrapper.format("find_train" + body), cuts=40)
    assert calls_of(message) == calls
    assert set(codes_of(message)) == {"irregular_syntax"} if calls else message.aborted_calls


JSON_CALL = '{"name": "find_train", "arguments": {"origin": "Ulm", "seats": 2}}'
ULM_JSON = json.dumps(ULM_2[0][1])
ENCODED = json.dumps(ULM_JSON)
K2_CALL = (
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.find_train:0"
    "<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_section_end|>"
)


@pytest.mark.parametrize(
    ("format", "text", "code"),
    [
        ("qwen3_xml", f"<tool_call>\n{JSON_CALL}\n</tool_call>", "irregular_syntax"),
        ("llama4", f"<|python_start|>{JSON_CALL}<|python_end|>", "irregular_syntax"),
        ("llama4", f"[{JSON_CALL.replace('arguments', 'parameters')}]", "irregular_syntax"),
        ("llama4", f"<|python_start|>[{JSON_CALL}]<|python_end|>", "irregular_syntax"),
        ("lfm2", f"<|tool_call_start|>[{JSON_CALL}]<|tool_call_end|>", "irregular_syntax"),
        ("lfm2", "<|tool_call_start|>[find_train(origin='Ulm', seats=2)]", "missing_marker"),
        ("olmo3", f"<function_calls>{JSON_CALL}</function_calls>", "irregular_syntax"),
        ("olmo3", f"<function_calls>find_train{ULM_JSON}</function_calls>", "irregular_syntax"),
        ("olmo3", "<function_calls\nfind_train(origin='Ulm', seats=2)", "missing_marker"),
        ("hunyuan_a13b", f"<tool_calls\n[{JSON_CALL}]</tool_calls>", "missing_marker"),
        ("glm", f"<tool_call>{JSON_CALL}</tool_call>", "irregular_syntax"),
        ("seed_oss", f"<seed:tool_call>{JSON_CALL}</seed:tool_call>", "irregular_syntax"),
        ("mistral_v3", f"[TOOL_CALLS]find_train[ARGS]{ULM_JSON}", "irregular_syntax"),
        ("kimi_k2", K2_CALL.format(ULM_JSON).replace("<|tool_call_begin|>", ""), "missing_marker"),
        ("mistral", f"[TOOL_CALLS]{JSON_CALL}</s>", "irregular_syntax"),
        ("llama3", f'{{"name": "find_train", "parameters": {ENCODED}}}', "irregular_syntax"),
        ("kimi_k2", K2_CALL.format(ENCODED), "irregular_syntax"),
        ("kimi_k2", K2_CALL.format('{"origin":"Ulm","seats":2,"seats":2}'), "repeated_argument"),
        (
            "minimax_m2",
            '</think><minimax:tool_call><invoke name="find_train">{"origin":"Ulm","seats":2}'
            "</invoke></minimax:tool_call>",
            "irregular_syntax",
        ),
        ("hermes", f"<tool_call><tool_call>{JSON_CALL}</tool_call>", "misplaced_marker"),
        ("gemma4", f"So.\ncall:find_train{{origin:{Q}Ulm{Q},seats:2}}", "missing_marker"),
        (
            "qwen3_coder",
            '<tool_call><function="find_train">{"origin":"Ulm","seats":2}</function></tool_call>',
            "recovered_name",
        ),
    ],
)
def test_other_bodies(format, text, code):
    message = read(format, text, cuts=40)
    assert calls_of(message) == ULM_2
    assert code in codes_of(message)


@pytest.mark.parametrize("stop", ["", "<|im_end|>"])
@pytest.mark.parametrize(
    ("text", "code"),
    [
        (K2_CALL.format("{}").removesuffix("<|tool_calls_section_end|>"), "missing_marker"),
        (K2_CALL.format("{}").replace("functions.", ""), "recovered_name"),
        ("<|tool_calls_section_begin|><|tool_calls_section_end|>", "empty_section"),
        (K2_CALL.format(""), "irregular_syntax"),
    ],
)
def test_what_only_looks_perfect_leaves_a_diagnostic(text, code, stop):
    message = read("kimi_k2", text + stop)
    assert (codes_of(message), message.aborted_calls) == ([code], [])


@every_syntax
def test_a_marker_in_backticks_is_text(format):
    for mark in sorted({mark.text.strip() for mark in format.table.marks if mark.tokens}):
        if "`" in mark:
            continue
        text = f"Write `{mark}` or ``{mark}...``, then stop."
        said = Message(text if format.reasoning_markers else "", text)
        found = read(format, format.write(said, thinking=True), thinking=True, cuts=0)
        assert (found.reasoning, found.content) == (said.reasoning, text)
        assert not found.diagnostics


@pytest.mark.parametrize(
    ("format", "call"),
    [("qwen3_xml", "<function=list_jobs>\n</function>"), ("gemma4", "call:list_jobs{}")],
)
@pytest.mark.parametrize("fence", ["```", "~~~", "~~~~"])
def test_in_a_fence_only_a_marked_call_counts(format, call, fence):
    text = f"See:\n{fence}xml\n{call}\n<think>\n{fence}\n"
    assert read(format, text) == Message(content=text, finish_reason="stop")
    assert calls_of(read(format, f"{text}\n{call}")) == [("list_jobs", {})]
    marked = written(format_for(format), [("list_jobs", {})])
    assert calls_of(read(format, f"{fence}\n{marked}")) == [("list_jobs", {})]
    assert calls_of(read(format, f"Sure~~~ ~5 ~~s~~\n{call}")) == [("list_jobs", {})]


@pytest.mark.parametrize("constrained", [False, True])
def test_a_stray_backtick_hides_no_marker(constrained):
    rest = "`x`" if constrained else "Use `<b>`."
    message = read("kimi_k2", f"The ` key.</think>{rest}", thinking=True, constrained=constrained)
    assert (message.reasoning, message.content) == ("The ` key.", rest)


@pytest.mark.parametrize("rest", ["", "<parameter=dest>\nEms\n</parameter>\n"])
@pytest.mark.parametrize(
    ("value", "stands"),
    [("Ulm\n</param>", False), ("Ulm</origin>", False), ("<b>Ulm</b>", True), ("Ulm</p>", True)],
)
def test_a_wrong_closer_is_never_delivered_in_a_value(value, stands, rest):
    body = f"<function=find_train>\n<parameter=origin>\n{value}\n{rest}</function>"
    message = read("qwen3_coder", f"<tool_call>\n{body}\n</tool_call>")
    assert [arguments["origin"] for _, arguments in calls_of(message)] == [value] * stands


def test_a_value_that_swallows_a_key_leaves_a_diagnostic():
    body = "<arg_key>origin</arg_key><arg_value>Ulm<arg_key>dest</arg_key>Ems</arg_value>"
    assert "quoted_marker" in codes_of(read("glm", f"<tool_call>find_train{body}</tool_call>"))


@pytest.mark.parametrize(
    "text",
    ["Use `<tool_call> and more` here.", "````\n```\n<function=list_jobs>\n</function>\n```\n````"],
)
def test_longer_quotations_are_text(text):
    assert read("qwen3_coder", text) == Message(content=text, finish_reason="stop")
    after = read("qwen3_coder", f"{text}\n<function=list_jobs>\n</function>")
    assert calls_of(after) == [("list_jobs", {})]


@pytest.mark.parametrize(
    ("format", "text", "count"),
    [
        ("glm", '<tool_call>find_train{"origin": "Ulm", "seats": 2}</tool_call>', 1),
        ("gemma4", f"call:find_train{{origin:{Q}Ulm{Q},seats:2}}" * 2, 2),
        ("gemma4", f"call:find_train{{origin:{Q}Ulm{Q},seats:2}}<tool_call|>" * 2, 2),
        (
            "qwen3_coder",
            "<tool_call>\n<function=find_train>\n<parameter=origin\nUlm\n</parameter>\n"
            "<parameter=seats\n2\n</parameter>\n</function>\n</tool_call>",
            1,
        ),
    ],
)
def test_a_call_with_one_reading_is_not_lost(format, text, count):
    message = read(format, text, cuts=40)
    assert (calls_of(message), message.aborted_calls) == (ULM_2 * count, [])
    assert message.diagnostics


@pytest.mark.parametrize("name", ["muse", "kimi_k2", "minimax_m3", "harmony", "deepseek"])
def test_a_name_that_a_header_has_twice_is_the_offered_one(name):
    format = format_for(name)
    text = written(format, [("list_jobs", {})]).replace("list_jobs", "list_jobs.list_jobs")
    message = read(format, text)
    assert calls_of(message) == [("list_jobs", {})]
    assert "recovered_name" in codes_of(message)
    both = [*TOOLS, tool("list_jobs.list_jobs")]
    assert calls_of(read(format, text, tools=both)) == [("list_jobs.list_jobs", {})]


@pytest.mark.parametrize("bars", ["｜｜DSML｜｜", "｜｜DSML｜", "｜DSML｜｜", "｜｜DSML｜｜ "])
def test_the_bars_of_a_control_token_inside_a_marker_may_be_doubled(bars):
    text = written(format_for("deepseek"), CALLS)
    one_at_a_time = (
        text[: m.start()] + bars + text[m.end() :] for m in re.finditer("｜DSML｜", text)
    )
    for slipped in (text.replace("｜DSML｜", bars), *one_at_a_time):
        message = read("deepseek", slipped, cuts=1)
        assert (calls_of(message), message.content) == (CALLS, ""), slipped
        assert message.diagnostics


@pytest.mark.parametrize("space", [" ", "\n", ""])
def test_a_calls_heading_ends_the_reasoning(space):
    call = written(format_for("muse"), [FIRST]).lstrip()
    message = read("muse", f" to=self<|message|>Set to=1 to go.{space}{call}")
    assert (message.reasoning, calls_of(message)) == ("Set to=1 to go." + space, [FIRST])
    assert "missing_marker" in codes_of(message)
