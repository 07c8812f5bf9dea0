"""Every real template shows all of a tool conversation."""

import json
import re
from functools import cache

import pytest

import unspool
from support import ROOT, tool
from unspool.formats import ChatTemplate, format_for

CORPUS = ROOT.parent / "shared" / "templates"
FORMAT = format_for("hermes").replace(prompt=ChatTemplate("<s>", "</s>"))
TOOLS = [tool("get_weather", city="string"), {"type": "function", "function": {"name": "get_time"}}]

pytestmark = pytest.mark.skipif(
    not CORPUS.exists(), reason="the templates are not beside the checkout"
)


def calling(*arguments, **fields):
    calls = [
        {"id": f"call_{i}", "function": {"name": "get_weather", "arguments": text}}
        for i, text in enumerate(arguments)
    ]
    return {"role": "assistant", "tool_calls": calls, **fields}


TURN = [
    {"role": "system", "content": "RULE1"},
    {"role": "developer", "content": "RULE2"},
    {"role": "user", "content": "USER1"},
    calling('{"city": "CITY1"}', '{"city": "CITY2"}', content="TEXT1", reasoning="Hmm, so."),
    {"role": "tool", "tool_call_id": "call_0", "content": "SEEN1"},
    {"role": "tool", "tool_call_id": "call_1", "content": "SEEN2"},
]
LATER = [
    calling('{"city": "CITY3'),
    {"role": "tool", "tool_call_id": "call_0", "content": "SEEN3"},
    {"role": "user", "content": "USER2"},
    {"role": "assistant", "content": "TEXT2"},
    {"role": "system", "content": "RULE3"},
    {"role": "user", "content": "USER3"},
]


@pytest.mark.parametrize("path", sorted(CORPUS.glob("jinja/*")), ids=lambda path: path.stem)
@pytest.mark.sampled
def test_nothing_is_lost_or_encoded_twice(path):
    for messages in (TURN + LATER, TURN):
        body = {"messages": messages, "tools": TOOLS, "enable_thinking": True}
        text = unspool.render(body, FORMAT, template=path).text
        words = re.findall(r"[A-Z]{4}\d", json.dumps(messages))
        assert [word for word in words if text.count(word) != 1] == []
        assert "get_time" in text
        assert '\\"CITY1' not in text
        assert "{'city': 'CITY1'}" not in text
    if path.name in reasoning_beside_calls():
        assert "Hmm, so." in text


@cache
def reasoning_beside_calls():
    """The templates with a sample that has both. Apriel and QwQ show only the last message's."""
    samples = map(json.loads, (CORPUS / "samples.jsonl").read_bytes().splitlines())
    both = (s for s in samples if s["expected"]["reasoning"] and s["expected"]["tool_calls"])
    return {sample["file"] for sample in both if not re.search("Apriel|QwQ", sample["file"])}
