"""A whole turn in each of the smaller families. The turns are model-written, not captured."""

import pytest

import unspool
from support import tool
from support.streams import calls_of, codes_of
from unspool.testing import check_chunkings

TOOLS = [tool("find", q="string", n="integer"), tool("now")]
FIND, NOW = ("find", {"q": "a < b", "n": 2}), ("now", {})

JSON = '{"q": "a < b", "n": 2}'
ENVELOPE = f'{{"name": "find", "arguments": {JSON}}}'
ACTION = (
    f'<|START_ACTION|>[\n    {{"tool_call_id": "0", "tool_name": "find", "parameters": {JSON}}}\n]'
    "<|END_ACTION|>"
)
XML = "\n<function=find>\n<parameter=q>\na < b\n</parameter>\n"
XML += "<parameter=n>\n2\n</parameter>\n</function>\n"
TIGHT_XML = (
    "\n<function=find>\n<parameter=q>a < b</parameter>\n<parameter=n>2</parameter>\n</function>\n"
)
INVOKE = (
    '\n<invoke name="find">\n<parameter name="q">a < b</parameter>\n'
    '<parameter name="n">2</parameter>\n</invoke>\n'
)
ATEM = INVOKE.replace("invoke", "atem:invoke").replace("parameter", "atem:parameter")
GLM = (
    "<tool_call>find<arg_key>q</arg_key><arg_value>a < b</arg_value>"
    "<arg_key>n</arg_key><arg_value>2</arg_value></tool_call>"
)

TURNS = {
    "cohere_command": f"<|START_THINKING|>Hm.<|END_THINKING|>{ACTION}<|END_OF_TURN_TOKEN|>",
    "cohere_north": f"Hm.<|END_THINKING|>{ACTION}<|END_OF_TURN_TOKEN|>",
    "granite3": f"<think>Hm.</think><response>Wait.</response><|tool_call|>[{ENVELOPE}]",
    "granite4": f"Wait.\n<tool_call>\n{ENVELOPE}\n</tool_call><|end_of_text|>",
    "hunyuan_a13b": "<think>\nHm.\n</think>\n<answer>\n"
    f"<tool_calls>[{ENVELOPE}]</tool_calls>\n</answer><|eos|>",
    "laguna": f"Hm.</think>Wait.{GLM}</assistant>",
    "laguna_xs": f"\nHm.\n</think>\nWait.\n{GLM}\n</assistant>",
    "lfm2": "<think>Hm.</think><|tool_call_start|>[find(q='a < b', n=2)]<|tool_call_end|>Wait.",
    "ling3": f"Hm.</think>Wait.{GLM}<|role_end|>",
    "mimo": f"<think>Hm.</think>Wait.<tool_call>{TIGHT_XML}</tool_call><|im_end|>",
    "minimax_m2": f"Hm.\n</think>\n\nWait.\n<minimax:tool_call>{INVOKE}</minimax:tool_call>[e~[",
    "muse": " to=self<|message|>Hm.<|eom|><|start|>assistant to=user<|message|>Wait.<|eom|>"
    f"<|start|>assistant to=find<|message|><atem:function_calls>{ATEM}</atem:function_calls>",
    "nemotron3": f"Hm.\n</think>\nWait.\n<tool_call>{XML}</tool_call>\n<|im_end|>",
    "olmo3": 'Wait.<function_calls>find(q="a < b", n=2)</function_calls><|endoftext|>',
    "olmo3_think": 'Hm.</think><function_calls>\nfind(q="a < b", n=2)\n</function_calls>',
    "phi4_mini": f"functools[{ENVELOPE}]<|end|>",
    "qwen4": f"Hm.\n</think>\n\nWait.\n\n<tool_call>{XML}</tool_call><|im_end|>",
    "seed_oss": "<seed:think>Hm.</seed:think>\nWait.\n\n"
    f"<seed:tool_call>{TIGHT_XML}</seed:tool_call><seed:eos>",
    "smollm3": f"<think>\nHm.\n</think>\n\n<tool_call>\n{ENVELOPE}\n</tool_call><|im_end|>",
    "step3_5": f"Hm.\n</think>\nWait.<tool_call>{XML}</tool_call><|im_end|>",
}


def read(format, text, thinking=False):
    pipeline = unspool.pipeline_for(format, tools=TOOLS, thinking=thinking)
    message = check_chunkings(pipeline, text, cuts=10)
    return message.reasoning, message.content, calls_of(message), codes_of(message)


@pytest.mark.parametrize("format", TURNS)
def test_a_turn_with_a_call(format):
    text = TURNS[format]
    reasoning, content = (word if word in text else "" for word in ("Hm.", "Wait."))
    assert read(format, text, thinking=True) == (reasoning, content, [FIND], [])


@pytest.mark.parametrize(
    ("format", "text", "content", "calls"),
    [
        ("cohere_command", "<|START_RESPONSE|>Hi<|END_RESPONSE|>", "Hi", []),
        ("hunyuan_a13b", "<answer>\n助手：Hi\n</answer><|eos|>", "Hi", []),
        ("olmo3", "<function_calls>now()\nnow()</function_calls>", "", [NOW, NOW]),
        ("phi4_mini", f"{ENVELOPE},{ENVELOPE}", "", [FIND, FIND]),
        (
            "mimo",
            "<tool_call><function=find><parameter=q>\na\n</parameter></function></tool_call>",
            "",
            [("find", {"q": "\na\n"})],
        ),
        (
            "lfm2",
            "<|tool_call_start|>[find(q='a\nb')]<|tool_call_end|>",
            "",
            [("find", {"q": "a\nb"})],
        ),
    ],
)
def test_what_is_peculiar_to_a_family(format, text, content, calls):
    assert read(format, text) == ("", content, calls, [])


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("granite3", "Send <response>ok</response> back."),
        ("hunyuan_a13b", "他说助手：<answer>\n4\n</answer> is the form."),
        ("phi4_mini", "import functools\nfunctools[0]"),
        ("phi4_mini", '{"name": "Bo", "age": 3}'),
        ("lfm2", "[now()] is a list."),
    ],
)
def test_text_that_looks_like_markup_is_kept(format, text):
    assert read(format, text) == ("", text, [], [])
