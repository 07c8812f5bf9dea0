"""Choosing a format, and where its output starts."""

import pytest

import unspool
from support import tool
from support.vocabularies import byte_level, stand_in
from unspool import UsageError
from unspool.formats import format_for


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("moonshotai/Kimi-K3", "kimi_k3"),
        ("Kimi-K3.1-Pro", "kimi_k3_1"),
        ("/models/Kimi-K2.6-AWQ/", "kimi_k2"),
        ("C:\\models\\kimi_k2.5\\weights", "kimi_k2"),
        ("hub/models--moonshotai--Kimi-K2-Instruct-0905/snapshots/ac6c", "kimi_k2_instruct"),
        ("Kimi-K2-FP8-Instruct", "kimi_k2_instruct"),
        ("unsloth/Kimi-K2-Thinking-GGUF", "kimi_k2_thinking"),
        ("moonshotai/Kimi-K2.7-Code", "kimi_k2_7"),
        ("/kimi-k2-experiments/Hy3-FP8", "hy_v3"),
        ("tencent/Hy3-preview", "hy_v3"),
        ("tencent/Hy4-preview", "hy_v4"),
        ("Qwen/Qwen3-8B", "hermes"),
        ("Qwen/Qwen2.5-Coder-7B-Instruct", "hermes"),
        ("NousResearch/Hermes-3-Llama-3.1-8B", "hermes"),
        ("Qwen/Qwen3-Next-80B-A3B-Thinking", "qwen3_thinking"),
        ("qwen3_5-27b-awq", "qwen3_xml"),
        ("Qwen/Qwen3-Coder-Next", "qwen3_coder"),
        ("zai-org/GLM-4.6-FP8", "glm_4_5"),
        ("zai-org/GLM-5", "glm"),
        ("Qwen/Qwen3.5-0.8B", "qwen3_xml_small"),
        ("deepseek/deepseek-chat-v3.1", "deepseek_v3_1"),
        ("MiniMaxAI/MiniMax-M3", "minimax_m3"),
        ("mistral:7b", "mistral_v3"),
        ("deepseek-ai/DeepSeek-V3", "deepseek_v3"),
        ("deepseek-ai/DeepSeek-V3.1-Terminus", "deepseek_v3_1"),
        ("deepseek-ai/DeepSeek-V3.2-Exp", "deepseek_v3_1"),
        ("deepseek-ai/DeepSeek-V3.2", "deepseek"),
        ("deepseek-ai/DeepSeek-R1-Distill-Qwen-32B", "deepseek_r1"),
        ("meta-llama/Meta-Llama-3.1-8B-Instruct", "llama3"),
        ("mistralai/Mistral-Large-Instruct-2411", "mistral_v3"),
        ("mistralai/Mistral-Large-3-675B-Instruct-2512", "mistral"),
        ("mistralai/Mixtral-8x22B-Instruct-v0.1", "mistral_v3"),
    ],
)
def test_model_ids(model, name):
    assert format_for(model).name == name


@pytest.mark.parametrize(
    "model",
    [
        "kimi_k4",
        "tencent/Hunyuan3D-2",
        "why3",
        "google/gemma-3-4b-it",
        "Llama-2-7b",
        "GLM-4-9B",
        "llama-30b",
        "",
    ],
)
def test_an_unknown_model_gets_the_list(model):
    with pytest.raises(UsageError, match=r"Formats: .*hy_v3.*kimi_k3"):
        format_for(model)


@pytest.mark.parametrize(
    ("typo", "name"), [("kimmi_k3", "kimi_k3"), ("kimi_k2_instuct", "kimi_k2_instruct")]
)
def test_a_typo_gets_the_nearest_match(typo, name):
    with pytest.raises(UsageError, match=f"Did you mean '{name}'"):
        format_for(typo)


@pytest.mark.parametrize(
    ("model", "options", "reasons"),
    [
        ("kimi_k2", {}, True),
        ("kimi_k2", {"thinking": False}, False),
        ("Kimi-K2-Instruct", {"thinking": True}, False),
        ("Kimi-K2.7-Code", {"thinking": False}, True),
        ("hy_v3", {}, False),
        ("hy_v3", {"thinking": True}, True),
        ("kimi_k2", {"thinking": False, "prompt": "<|im_middle|><think>" + "So. " * 900}, True),
        ("kimi_k2", {"prompt": "<|im_middle|><think></think>"}, False),
        ("kimi_k2", {"prompt": "<think>?<|im_end|><|im_assistant|>assistant<|im_middle|>"}, False),
        ("kimi_k3", {"thinking": False, "prompt": "<|open|>think<|sep|>"}, True),
        ("kimi_k3", {"prompt": "<|open|>response<|sep|>"}, False),
        ("hy_v3", {"prompt": "<｜hy_Assistant:x｜><think:x>"}, True),
    ],
)
def test_where_the_output_starts(model, options, reasons):
    assert bool(unspool.pipeline_for(model, **options).parse("a", "length").reasoning) == reasons
    if "prompt" in options and model != "hy_v3":
        tokenizer = stand_in(model)
        options = options | {"prompt": tokenizer.encode(options["prompt"]), "tokenizer": tokenizer}
        assert (
            bool(unspool.pipeline_for(model, **options).parse("a", "length").reasoning) == reasons
        )


@pytest.mark.parametrize(
    "options",
    [{"prompt": "<think:x></think:x>"}, {"tokenizer": byte_level(("<think>", "<think:x>"))}],
)
def test_the_suffix_comes_from_the_prompt_or_the_tokenizer(options):
    assert unspool.pipeline_for("hy_v3", **options).parse("a <think> b").content == "a <think> b"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"calls": "all"}, "calls must be one of"),
        ({"thinking": "no"}, "thinking"),
        ({"tools": {}}, "tools must be a list"),
        ({"tools": [{"function": {}}]}, r"tools\[0\].function.name"),
        ({"tool_choice": "any"}, "tool_choice must be"),
        ({"tokenizer": 7}, "load_tokenizer"),
        ({"prompt": [1, 2]}, "needs tokenizer="),
        ({"prompt": 3}, "prompt must be"),
    ],
)
def test_a_bad_argument_is_named(options, named):
    with pytest.raises(UsageError, match=named):
        unspool.pipeline_for("kimi_k2", **options)


def test_later_changes_to_the_tools_do_not_reach_the_pipeline():
    tools = [tool("f", n="integer")]
    pipeline = unspool.pipeline_for("hy_v3", tools=tools)
    tools[0]["function"]["parameters"]["properties"]["n"]["type"] = "string"
    text = "<tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value></tool_call>"
    assert pipeline.parse(text).tool_calls[0].arguments == '{"n": 1}'
