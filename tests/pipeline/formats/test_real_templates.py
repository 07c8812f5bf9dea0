"""Each built-in format, found by a model's id alone, reads what that model's template writes."""

import json
from functools import cache

import pytest

import unspool
from support import ROOT
from support.streams import calls_of, codes_of
from unspool.formats import format_for

TEMPLATES = ROOT.parent / "shared" / "templates"

CHECKED = {
    "cohere_command": ["c4ai-command-a-03-2025", "command-a-reasoning-08-2025"],
    "cohere_north": ["North-Mini-Code-1.0"],
    "deepseek": ["DeepSeek-V3.2", "DeepSeek-V4-Pro", "DeepSeek-V4-Flash-0731"],
    "deepseek_r1": ["DeepSeek-R1", "DeepSeek-R1-0528"],
    "deepseek_v3": ["DeepSeek-V3-0324"],
    "deepseek_v3_1": ["DeepSeek-V3.1"],
    "gemma4": ["gemma-4-31B-it"],
    "glm": ["GLM-4.7-Flash", "GLM-5.1"],
    "glm_4_5": ["GLM-4.5", "GLM-4.6"],
    "granite3": ["granite-3.0-8b-instruct", "granite-3.3-2b-instruct"],
    "granite4": ["granite-4.0-h-small"],
    "harmony": ["gpt-oss-120b"],
    "hermes": [
        *("Hermes-2-Pro-Llama-3-8B", "Qwen2.5-7B-Instruct", "Qwen3-8B"),
        *("Qwen3-4B-Instruct-2507", "Qwen3-VL-8B-Instruct"),
    ],
    "hunyuan_a13b": ["Hunyuan-A13B-Instruct"],
    "hy_v3": ["Hy3"],
    "kimi_k2": ["Kimi-K2.5"],
    "kimi_k2_instruct": ["Kimi-K2-Instruct"],
    "kimi_k2_thinking": ["Kimi-K2-Thinking"],
    "kimi_k3": ["Kimi-K3"],
    "laguna": ["Laguna-S-2.1"],
    "laguna_xs": ["Laguna-XS-2.1"],
    "lfm2": ["LFM2-8B-A1B", "LFM2.5-8B-A1B", "LFM2.5-1.2B-Instruct", "LFM2.5-VL-450M"],
    "llama3": ["Llama-3.1-8B-Instruct", "Llama-3.2-3B-Instruct"],
    "llama4": ["Llama-4-Scout-17B-16E-Instruct"],
    "minimax_m2": ["MiniMax-M2"],
    "minimax_m3": ["MiniMax-M3"],
    "mistral": [
        *("Mistral-Small-3.2-24B-Instruct-2506", "Ministral-3-14B-Reasoning-2512"),
        "Devstral-Small-2507",
    ],
    # The copy of Mistral 7B's template pads a turn with spaces, which this format keeps as text.
    "mistral_v3": ["Mistral-Nemo-Instruct-2407"],
    "muse": ["Muse-Glimmer-30B"],
    "nemotron3": ["NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16"],
    "phi4_mini": ["Phi-4-mini-instruct"],
    "qwen3_coder": ["Qwen3-Coder-30B-A3B-Instruct"],
    "qwen3_thinking": ["QwQ-32B"],
    "qwen3_xml": ["Qwen3.5-4B", "Qwen3.8-27B"],
    "qwen3_xml_small": ["Qwen3.5-0.8B"],
    "seed_oss": ["Seed-OSS-36B-Instruct"],
    "smollm3": ["SmolLM3-3B"],
    "step3_5": ["Step-3.5-Flash"],
}
"""The models of each format whose templates are at hand."""


@cache
def lines_of(name):
    if not TEMPLATES.exists():
        pytest.skip("the real templates are not beside the checkout")
    return [json.loads(line) for line in (TEMPLATES / name).read_text("utf-8").splitlines()]


def thinking_of(sample):
    """Templates differ in their switch: a flag, or a word for the effort."""
    switches = sample["kwargs"].values()
    return all(value not in (False, "no_think") for value in switches) if switches else None


@pytest.mark.parametrize(
    ("name", "model"), [(name, model) for name, models in CHECKED.items() for model in models]
)
def test_every_sample_is_read_exactly(name, model):
    (entry,) = (entry for entry in lines_of("index.jsonl") if entry["model"].endswith(f"/{model}"))
    assert format_for(entry["model"]).name == name
    tools = json.loads((TEMPLATES / "tools.json").read_text("utf-8"))
    samples = [sample for sample in lines_of("samples.jsonl") if sample["file"] == entry["file"]]
    assert samples
    for sample in samples:
        reasoning, content, calls = sample["expected"].values()
        expected = reasoning, content, [(call["name"], call["arguments"]) for call in calls], []
        starts = [{"prompt": sample["prompt"]}]
        # R1 always reasons, so `Start` says so. These templates leave it to open the tag itself.
        if name != "deepseek_r1" or "<think>" in sample["prompt"]:
            starts.append({"thinking": thinking_of(sample)})
        for start in starts:
            pipeline = unspool.pipeline_for(entry["model"], tools=tools, **start)
            for stop in "", sample["stop"] or "":
                message = pipeline.parse(sample["raw"] + stop)
                read = message.reasoning, message.content, calls_of(message), codes_of(message)
                assert read == expected, (sample["id"], list(start), sample["raw"] + stop)


def test_the_table_of_formats_says_which_were_checked():
    rows = (ROOT / "docs" / "formats.md").read_text("utf-8").splitlines()
    assert {row.split("`")[1] for row in rows if row.endswith("| yes |")} == set(CHECKED)
