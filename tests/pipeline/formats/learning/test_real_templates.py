"""Learning, on real templates and the turns that were cut from them."""

import json
import re

import pytest

from support import ROOT
from unspool import UsageError, pipeline_for
from unspool.formats.learning.learner import learn
from unspool.prompts.prompt import Template
from unspool.runtime.compose import parse_deltas

FOLDER = ROOT.parent / "shared" / "templates"
pytestmark = pytest.mark.skipif(not FOLDER.exists(), reason="no templates are beside the checkout")


def lines(name):
    return [json.loads(line) for line in (FOLDER / name).read_text("utf-8").splitlines()]


def respell(text):
    text = re.sub(
        r"<\|(?!assistant|user|system|tool\|)(\w+)\|>", lambda m: f"<|{m[1][::-1]}|>", text
    )
    return re.sub(r"(</?)(think|tool_call|arg_key|parameter)(?=[>= ])", r"\1my_\2", text)


@pytest.mark.parametrize(
    ("spell", "step", "least"), [pytest.param(str, 1, 60, marks=pytest.mark.slow), (respell, 4, 14)]
)
def test_nearly_all_are_learned_and_none_is_misread(spell, step, least):
    tools, samples = json.loads((FOLDER / "tools.json").read_text("utf-8")), lines("samples.jsonl")
    with_calls = set()
    for entry in lines("index.jsonl")[::step]:
        source = spell((FOLDER / "jinja" / entry["file"]).read_text("utf-8"))
        config = {f"{name}_token": spell(entry[name] or "") for name in ("bos", "eos")}
        try:
            format = learn(Template(source, config)).format
        except UsageError:
            continue
        for sample in (sample for sample in samples if sample["file"] == entry["file"]):
            pipeline = pipeline_for(format, tools=tools, prompt=spell(sample["prompt"]))
            for stop in ("", sample["stop"] or ""):
                found = parse_deltas(pipeline, [spell(sample["raw"] + stop)])
                calls = [
                    {"name": c.name, "arguments": json.loads(c.arguments)} for c in found.tool_calls
                ]
                meaning = {
                    "reasoning": found.reasoning,
                    "content": found.content,
                    "tool_calls": calls,
                }
                assert (meaning, found.diagnostics) == (sample["expected"], []), sample["id"]
                with_calls |= {entry["file"]} if calls else set()
    assert len(with_calls) >= least
