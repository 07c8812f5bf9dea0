"""Tencent's Hunyuan A13B. Where it has tools, it begins an answer with "助手：" (assistant).

<think>
Need the weather.
</think>
<answer>
<tool_calls>[{"name": "get_weather", "arguments": {"city": "Paris"}}]</tool_calls>
</answer>
"""

from unspool.formats.parts import ChatTemplate, EnvelopeList, Format, marker, think_tags

_PREFIXED = [marker(text, token=False) for text in ("<answer>\n助手：", "助手：")]

FORMATS = (
    Format(
        "hunyuan_a13b",
        r"hunyuan-?a13b",
        title="Hunyuan A13B",
        channels=think_tags(
            marker("<think>", after="\n"),
            marker("</think>", before="\n", after="\n"),
            answer=(
                marker("<answer>\n", token=False, variants=_PREFIXED),
                marker("</answer>", before="\n", token=False),
            ),
        ),
        calls=EnvelopeList(section=("<tool_calls>", "</tool_calls>")),
        stop=("<|eos|>", "<|endoftext|>"),
        reserved=("<|startoftext|>", "<|extra_0|>", "<|extra_4|>"),
        prompt=ChatTemplate("<|startoftext|>", "<|eos|>"),
    ),
)
