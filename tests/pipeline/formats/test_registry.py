"""Models' ids as hosts spell them, and what an unknown one is told."""

import pytest

from unspool import UsageError
from unspool.formats import all_formats, format_for

IDS = {
    "cohere_command": "CohereLabs/c4ai-command-r7b-12-2024 cohere/command-a command-a:111b",
    "cohere_north": "CohereLabs/North-Mini-Code-1.0 command-a-plus-05-2026",
    "deepseek": "deepseek.v3.2 deepseek_v32 deepseek_v4 deepseek_v41 fireworks/deepseek-v3p2",
    "deepseek_r1": "us.deepseek.r1-v1:0 deepseek-r1:8b deepseek/deepseek-r1-0528:free",
    "deepseek_v3": "deepseek-v3:671b deepseek/deepseek-chat-v3-0324 deepseekv3",
    "deepseek_v3_1": "deepseek.v3-v1:0 deepseek_v31 deepseek-v3p1-terminus deepseek-v3.1:671b",
    "glm": "zai.glm-4.7 glm-4p7 z-ai/glm-5 glm47",
    "granite3": "granite3.3:8b granite3-dense:2b ibm-granite/granite-3.1-8b-instruct",
    "granite4": "granite4:3b granite4:small-h ibm-granite/granite-4.1-8b",
    "harmony": "openai.gpt-oss-120b-1:0 gpt-oss:20b",
    "hermes": "qwen3:8b qwen.qwen3-32b-v1:0 qwen2p5-72b-instruct XiaomiMiMo/MiMo-VL-7B-RL",
    "hunyuan_a13b": "tencent/hunyuan-a13b-instruct:free",
    "kimi_k2": "kimi_k2 moonshotai.kimi-k2.5 kimi-k2p5 kimi-k2.6:cloud kimi-k2-5 Kimi-K2.5-Base",
    "kimi_k2_instruct": "moonshotai/kimi-k2 kimi-k2:free kimi-k2:1t-cloud kimi-k2-0905-preview",
    "kimi_k2_thinking": "moonshot.kimi-k2-thinking kimi-k2-thinking-turbo",
    "laguna": "poolside/laguna-s-2.1:free",
    "laguna_xs": "poolside/laguna-xs.2",
    "lfm2": "liquid/lfm-2.5-1.2b-instruct lfm2.5-thinking:1.2b LiquidAI/LFM2-1.2B-Tool",
    "ling3": "inclusionAI/Ling-3.0-flash",
    "llama3": "accounts/fireworks/models/llama-v3p3-70b-instruct us.meta.llama3-3-70b-instruct-v1:0"
    " llama3.1:8b llama3_3",
    "llama4": "llama4:scout us.meta.llama4-maverick-17b-instruct-v1:0",
    "mimo": "XiaomiMiMo/MiMo-V2-Flash xiaomi/mimo-v2.5-pro",
    "minimax_m2": "minimax-m2.5 minimax.minimax-m2 minimax-m2p1 minimax-m2:cloud",
    "mistral_v3": "mistral.mistral-large-2407-v1:0 mixtral mistral-nemo:12b",
    "muse": "meta-models/Muse-Glimmer-30B muse-spark",
    "nemotron3": "nemotron-3-nano:30b nvidia.nemotron-nano-3-30b ibm-granite/granite-4.2-8b",
    "olmo3": "allenai/Olmo-3-7B-Instruct olmo-3.1:32b-instruct",
    "olmo3_think": "allenai/olmo-3.1-32b-think olmo-3:7b-think",
    "phi4_mini": "phi4-mini:3.8b microsoft/phi-4-mini-instruct",
    "qwen3_coder": "qwen.qwen3-coder-480b-a35b-v1:0 qwen3-coder:30b",
    "qwen4": "Qwen/Qwen4-32B",
    "seed_oss": "bytedance/seed-oss-36b-instruct",
    "smollm3": "HuggingFaceTB/SmolLM3-3B",
    "step3_5": "stepfun/step-3.5-flash:free step3p5 stepfun-ai/Step-5-Flash",
}


@pytest.mark.parametrize("name", IDS)
def test_ids_as_hosts_spell_them(name):
    models = IDS[name].split()
    assert {model: format_for(model).name for model in models} == dict.fromkeys(models, name)


@pytest.mark.parametrize(
    "model",
    [
        *(
            "fireworks-ai/llama-3-firefunction-v2",
            "firefunction-v2",
            "Llama-3.3-Nemotron-Super-49B",
        ),
        *("nvidia/NVIDIA-Nemotron-Nano-9B-v2", "nemotron-3-8b-chat", "minimax-m1", "kimi_k4"),
        *("runs/step-200", "step-5", "step-35", "step-3.5k", "stepfun-ai/step3", "qwen-4b"),
        *("command-r-plus", "granite-34b-code", "granite-3b-code", "phi-4", "OLMo-2-7B", "lfm-40b"),
        *("gemma3", "llama2", "deepseek-vl", "deepseek-v2", "glm_4", "Ling-1T", "musicgen"),
    ],
)
def test_another_model_gets_advice_and_no_guess(model):
    with pytest.raises(UsageError, match="Give the model's folder") as error:
        format_for(model)
    assert "Did you mean" not in str(error.value)


@pytest.mark.parametrize(
    ("typo", "name"),
    [
        ("harmnoy", "harmony"),
        ("lama3", "llama3"),
        ("kimi_k2_thinkng", "kimi_k2_thinking"),
        ("qwen3_code", "qwen3_coder"),
        ("minmax-m2", "minimax_m2"),
    ],
)
def test_a_slip_of_the_finger_gets_the_name(typo, name):
    with pytest.raises(UsageError, match=f"Did you mean '{name}'"):
        format_for(typo)


def test_a_name_in_capitals_is_still_that_format():
    for format in all_formats():
        assert format_for(format.name.upper()) is format
