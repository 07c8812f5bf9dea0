"""Quoting is not calling, in any format."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unspool
from support.promises import check_any_ids, check_any_output
from support.strategies import FORMATS, SAMPLE_TOOLS
from support.streams import calls_of, frames_of, gather, groups, message_of
from support.vocabularies import encode, stand_in
from unspool import ContentDelta, Limits, Message, ReasoningDelta, TokenDelta, ToolCall

pytestmark = pytest.mark.usefixtures("unlogged")

SHOWN = [ToolCall("", "f", '{"s": "reboot"}')]
MEANT = [ToolCall("", "f", '{"s": "ls"}')]
LS = [("f", {"s": "ls"})]
OPTIONS = {"tools": SAMPLE_TOOLS, "thinking": True}


def for_each(formats):
    return pytest.mark.parametrize("format", formats, ids=lambda format: format.name)


every_format = for_each(FORMATS)
thinking_formats = for_each([format for format in FORMATS if format.reasoning_markers])

QUOTATIONS = [
    "It looks so:\n\n```xml\n{}\n```\n\nThat is all.",
    "It looks so:\n```\n{}\n```",
    "It looks so: ```text\n{}\n```\nThat is all.",
    "1. Write:\n   ~~~~\n{}\n   ~~~~\n2. Wait.",
    "A page:\n`````md\n```\n{}\n```\n`````\nThat is all.",
    "This fence stays open:\n```\n{}\nand the answer goes on.",
    "Write ````` {} ````` for it.",
    "It looks so:\n\n    {}\n\nThat is all.",
    "The page says:\n> {}\n\nI will not do that.",
]
DRAFTS = [
    "I could write\n{}\nbut that is too drastic.",
    "Perhaps{}No, it is too drastic.",
    "First\n{0}\nOr rather\n{0}\nNeither.",
    "In code:\n```\n{}\n```\nNo.",
]
MENTIONS = [
    "It begins with a {} tag. The rest follows.",
    'Test `if "{}" in text:` first.',
    'The word "{}" is special, and so is **{}**, in a way.',
    "Write {}, then stop.",
]


def markup(format, calls):
    return format.calls.write(calls).strip()


def read(format, message, seed=0):
    """The message as the format writes it, read from text and from real tokens."""
    text = format.write(message, thinking=True)
    found = check_any_output(format, list(groups(text, 1 + seed % 9, seed)), **OPTIONS)
    tokenizer = stand_in(format)
    from_ids = check_any_ids(format, tokenizer.encode(text), seed, tokenizer=tokenizer, **OPTIONS)
    assert said(from_ids) == said(found)
    return found


def said(message):
    return message.reasoning, message.content, calls_of(message), message.aborted_calls


@every_format
@given(quotation=st.sampled_from(QUOTATIONS), then_calls=st.booleans(), seed=st.integers(0, 99))
def test_a_call_in_code_is_text(format, quotation, then_calls, seed):
    answer = quotation.format(markup(format, SHOWN))
    if then_calls and "stays open" in answer:
        answer += "\n```"
    found = read(format, Message("", answer, MEANT * then_calls), seed)
    assert said(found) == ("", answer, LS * then_calls, [])


@thinking_formats
@given(draft=st.sampled_from(DRAFTS), then_calls=st.booleans(), seed=st.integers(0, 99))
def test_a_draft_in_reasoning_is_text(format, draft, then_calls, seed):
    if getattr(format.channels, "calls_in_reasoning", False):
        draft = DRAFTS[-1]  # this model makes real calls while it reasons
    thought = draft.format(markup(format, SHOWN))
    answer = "" if then_calls else "Shall I?"
    found = read(format, Message(thought, answer, MEANT * then_calls), seed)
    assert said(found) == (thought, answer, LS * then_calls, [])


@every_format
def test_a_mention_is_text(format):
    for at, token in enumerate(sorted(format.table.tokens)):
        text = MENTIONS[at % len(MENTIONS)].replace("{}", token)
        message = Message(text if format.reasoning_markers else "", text, MEANT)
        found = check_any_output(format, list(format.write(message, thinking=True)), **OPTIONS)
        assert said(found) == (message.reasoning, text, LS, [])


@every_format
@pytest.mark.parametrize(
    "answer",
    [
        "Like so:\n```sh\nls\n```",
        "This fence stays open:\n```sh\nls",
        "A fence opens with ``` on a line.",
        "The ` is odd.",
        "Let me look",
        "Let me look at ",
        "我来查一下",
    ],
)
def test_a_real_call_stands_wherever_it_begins(format, answer):
    calls = [ToolCall("", "f", '{"s": "echo `date`"}'), ToolCall("", "g", "{}")]
    found = read(format, Message("", answer, calls))
    assert said(found) == ("", answer, [("f", {"s": "echo `date`"}), ("g", {})], [])


@thinking_formats
@pytest.mark.parametrize("thought", ["Try:\n```sh\nls", "The ` key", "It is 4 ", "好的"])
def test_reasoning_ends_wherever_it_is_closed(format, thought):
    # Where one marker ends every message, a fence in the answer makes the output ambiguous.
    is_plain = isinstance(format.channels, unspool.formats.Messages)
    answer = "Use `ls`." if is_plain else "Use `ls`:\n```\nls\n```\nThat is all."
    assert said(read(format, Message(thought, answer, MEANT))) == (thought, answer, LS, [])


# Where one marker ends every message, it always comes again, so these outputs stay ambiguous.
@for_each(
    [
        format
        for format in FORMATS
        if format.reasoning_markers and not isinstance(format.channels, unspool.formats.Messages)
    ]
)
@pytest.mark.parametrize(
    ("thought", "answer"),
    [
        ("Use `ls", "`ls` lists."),
        ("Use `ls", "`./run` starts it."),
        ("The ` key", "好的，`目录`。"),
        ("A ``` fence", "Run:\n```\nls\n```\nThat is all."),
    ],
)
def test_a_stray_backtick_in_reasoning_does_not_take_the_answer(format, thought, answer):
    assert said(read(format, Message(thought, answer))) == (thought, answer, [], [])


@pytest.mark.parametrize("thought", ["It ends at `</think>`. So", "用`</think>`结束"])
def test_a_closing_tag_in_a_plain_span_needs_no_second_one(thought):
    found = check_any_output("kimi_k2", list(thought), "length", **OPTIONS)
    assert (found.reasoning, found.content) == (thought, "")


@pytest.mark.parametrize("format", ["hermes", "kimi_k2", "mistral", "deepseek_v3_1"])
@pytest.mark.parametrize("value", ["run(`x`)", "用`x`来"])
def test_a_stray_backtick_does_not_pair_with_one_in_a_json_string(format, value):
    format = unspool.formats.format_for(format)
    found = read(format, Message("", "The ` is odd.", [ToolCall("", "f", f'{{"s": "{value}"}}')]))
    assert said(found) == ("", "The ` is odd.", [("f", {"s": value})], [])


HERMES_CALL = '<tool_call>\n{"name": "f", "arguments": {"s": "ls"}}\n</tool_call>'
XML_HEAD = "<tool_call>\n<function=f>\n<parameter=s>\n"
XML_CALL = f"{XML_HEAD}ls\n</parameter>\n</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("format", "text", "reasoning", "content", "calls"),
    [
        ("qwen3_xml", f"List.\n{XML_CALL}", "List.", "", LS),
        ("qwen3_xml", f"List.\n{XML_CALL}\n{XML_CALL}<|im_end|>", "List.", "", LS * 2),
        ("qwen3_xml", f"List.\n{XML_CALL}\n</think>\n\n", "List.", "", LS),
        ("qwen3_xml", f"Say\n{XML_CALL}\nor\n{XML_CALL}", f"Say\n{XML_CALL}\nor", "", LS),
        ("qwen3_xml", f"Say\n{XML_CALL}\n</think>\n\nNo.", f"Say\n{XML_CALL}", "No.", []),
        ("qwen3_xml", f"Say\n{XML_CALL}\n</think>\n\n{XML_CALL}", f"Say\n{XML_CALL}", "", LS),
        # A draft that breaks off must not swallow the real call as its value.
        ("qwen3_xml", f"Say\n{XML_HEAD}...\n</think>\n\n{XML_CALL}", f"Say\n{XML_HEAD}...", "", LS),
        ("qwen3_coder", f"```\n{XML_HEAD}...\n```\n{XML_CALL}", "", f"```\n{XML_HEAD}...\n```", LS),
        (
            "qwen3_thinking",
            'Say <tool_call>{"name": "\n</think>\n\nNo.',
            'Say <tool_call>{"name": "',
            "No.",
            [],
        ),
        (
            "qwen3_thinking",
            "Hm.\n" + HERMES_CALL.replace("ls", "</think>"),
            "Hm.",
            "",
            [("f", {"s": "</think>"})],
        ),
        ("kimi_k2", "End with </think> then.</think>Yes.", "End with </think> then.", "Yes.", []),
        ("kimi_k2", "It is 4 </think> it is 4", "It is 4", "it is 4", []),
        ("kimi_k2", "```\n</think>\n```\nHm.</think>Yes.", "```\n</think>\n```\nHm.", "Yes.", []),
    ],
)
def test_what_ends_reasoning(format, text, reasoning, content, calls):
    found = check_any_output(format, list(text), **OPTIONS)
    assert (found.content.strip(), calls_of(found), found.aborted_calls) == (content, calls, [])
    assert found.reasoning.strip() == reasoning


@pytest.mark.parametrize("format", ["hermes", "qwen3_coder", "glm", "hy_v3"])
@pytest.mark.parametrize(
    "text",
    [
        'Use `re.sub(r"<think>.*?</think>", "", s)` to strip it. Then print the rest.',
        "Calls go between <tool_call> and </tool_call> tags.",
        "Calls go in <tool_call></tool_call> tags, and thoughts in <think>...</think>.",
        "Two tags matter.\n<tool_call> opens a call.\n</tool_call> closes it.",
        "| <think> | opens reasoning |\n| </think> | closes it |",
        "模型用<think>标签思考，用<tool_call>标签调用工具。",
        "A span may go on: `first\n<think>` and so forth.",
        "Reasoning ends with </think>",
        "A call begins with <tool_call>",
        "A closing tag begins with </",
        "ChatML:\n```\n<|im_start|>user\nHi<|im_end|>\n```\nThat is all.",
    ],
)
def test_an_answer_about_markers_loses_nothing(format, text):
    found = check_any_output(format, list(text), tools=SAMPLE_TOOLS, thinking=False)
    assert found == Message(content=text, finish_reason="stop")


@pytest.mark.parametrize("head", ["<think>\nSay\n", "Say:\n```\n"])
def test_a_doubtful_call_needs_a_natural_end(head):
    found = check_any_output("hermes", list(head + HERMES_CALL), "length", **OPTIONS)
    assert not found.tool_calls
    assert (found.reasoning + found.content).endswith(HERMES_CALL)


def test_a_doubtful_call_is_held_only_within_the_limit():
    chunks = ["<think>\nSay\n", '<tool_call>\n{"name": "f", "arguments": {"s": "', *["a" * 10] * 20]
    frames = frames_of("hermes", chunks, limits=Limits(call_chars=100), **OPTIONS)
    assert frames[-2] == [ReasoningDelta("a" * 10)]
    assert gather(frames).reasoning == "".join(chunks).removeprefix("<think>\n")


def test_text_goes_on_at_once_after_a_quoted_call():
    chunks = ["```py\n", "print(1)", f"\n{HERMES_CALL}", "\nx", "y"]
    frames = frames_of("hermes", chunks, **OPTIONS)
    assert (frames[1], frames[2], frames[4]) == (
        [ContentDelta("\nprint(1)")],
        [],
        [ContentDelta("y")],
    )


def test_a_stop_string_takes_no_more_than_itself():
    ending = TokenDelta("", (), "stop", "]")
    assert message_of("mistral", ["[A", ending], None).content == "[A"


@pytest.mark.parametrize("format", ["hermes", "kimi_k2_thinking", "mistral"])
def test_an_opener_at_the_very_start_counts_however_it_is_spelled(format):
    tokenizer = stand_in(format)
    opening, closing = unspool.formats.format_for(format).reasoning_markers
    ids = encode(tokenizer, [{"ordinary": f"{opening}Hm.{closing}Hi.{opening}{closing}"}])
    found = check_any_ids(format, ids, tokenizer=tokenizer)
    assert (found.reasoning, found.content) == ("Hm.", f"Hi.{opening}{closing}")
