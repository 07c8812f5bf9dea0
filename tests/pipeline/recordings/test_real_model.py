"""Streams that ibm-granite/granite-4.0-350m really wrote. The right messages are model-labelled."""

from dataclasses import dataclass, field

import pytest

import unspool
from support import DATA, ROOT
from support.streams import calls_of, gather

pytestmark = pytest.mark.usefixtures("unlogged")
RECORDINGS = DATA / "granite_recordings"


@dataclass
class Turn:
    finish_reason: str
    calls: list = field(default_factory=list)
    aborted: list = field(default_factory=list)
    content: str = ""
    reasoning: str = ""


def weather(*cities):
    return [("get_weather", {"city": city}) for city in cities]


GREP = [("grep", {"pattern": r"\d+\.\d+\s", "path": "src"})]
INVALID = Turn("stop", aborted=["invalid_json"])
RIGHT = {
    "arguments_as_a_string": Turn("tool_calls", [("run_shell", {"command": "wc -l *.log"})]),
    # "\d+\.\d+ \" may end at that quote, or hold it.
    "backslash_before_closing_quote": INVALID,
    "call_despite_tool_choice_none": Turn("stop", aborted=["forbidden_call"]),
    # "\\d+\.\d+" may begin with one backslash, or two.
    "invalid_escape_in_regex": INVALID,
    "japanese_with_missing_ids": Turn("length", content="日本語で答えます。\n\n蟹と鯨はどち"),
    "parallel_arguments_as_strings": Turn("tool_calls", weather("Paris", "Tokyo")),
    "regex_with_single_backslashes": Turn("tool_calls", GREP),
    "second_call_cut_by_limit": Turn("length", weather("Paris"), ["cut_call"]),
    "second_call_despite_parallel_false": Turn("tool_calls", weather("Paris"), ["limit_exceeded"]),
    "stop_string_is_closing_marker": Turn("tool_calls", weather("Oslo")),
    "think_spelled_with_ordinary_tokens": Turn(
        "length",
        reasoning="\nTo determine if 17 is prime, I need to check if it has any divisors other "
        "than 1 and itself.\n",
        content="\n\n<answer>\nNo, 17 is not prime. It has only two divisors: 1 and 17 itself. "
        "Prime numbers have exactly",
    ),
    "three_clean_calls": Turn("tool_calls", weather("Paris", "Tokyo", "Lima")),
    "tool_call_spelled_with_ordinary_tokens": Turn(
        "stop",
        content="<tool_call>\n<tool_name>get_weather</tool_name>\n<arguments>\n<arguments>\n"
        "<city>\n</arguments>\n</arguments>\n</tool_call>",
    ),
    "transformers_turn1": Turn("tool_calls", weather("Paris", "Tokyo")),
    "transformers_turn2": Turn(
        "stop", content="The current weather in Paris is 18°C, and in Tokyo it is 18°C."
    ),
    "transformers_xgrammar_named": Turn("tool_calls", [("add", {"a": 2, "b": 3})]),
    "transformers_xgrammar_regex": Turn("tool_calls", GREP),
    # The file's text may end at any of its bare quotes.
    "unescaped_quotes_in_a_file": INVALID,
}


@pytest.mark.parametrize("name", sorted({*RIGHT, *(path.stem for path in RECORDINGS.iterdir())}))
async def test_it_replays_to_the_right_message(name):
    message = gather([frame async for frame in unspool.replay(RECORDINGS / f"{name}.jsonl")])
    aborted = [call.code for call in message.aborted_calls]
    texts = message.content, message.reasoning
    assert Turn(message.finish_reason, calls_of(message), aborted, *texts) == RIGHT[name]


def test_the_demo_is_one_of_them():
    demo = (ROOT / "docs" / "examples" / "demo.jsonl").read_bytes()
    assert demo == (RECORDINGS / "transformers_turn1.jsonl").read_bytes()
