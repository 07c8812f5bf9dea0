"""Liquid AI's LFM2, which writes calls as a list in Python.

<think>Need the weather.</think>Checking.<|tool_call_start|>[get_weather(city='Paris')]
<|tool_call_end|>
"""

from unspool.formats.parts import ChatTemplate, EnvelopeList, Format, Pythonic, think_tags

_WRAPPER = "<|tool_call_start|>", "<|tool_call_end|>"

FORMATS = (
    Format(
        "lfm2",
        r"lfm-?25?(?![0-9b])",
        title="LFM2, LFM2.5",
        channels=think_tags(),
        calls=Pythonic(_WRAPPER, bare=False, also=EnvelopeList(section=_WRAPPER)),
        stop=("<|im_end|>", "<|endoftext|>"),
        reserved=(
            *("<|im_start|>", "<|startoftext|>", "<|tool_list_start|>", "<|tool_list_end|>"),
            *("<|tool_response_start|>", "<|tool_response_end|>"),
        ),
        prompt=ChatTemplate("<|startoftext|>", "<|im_end|>"),
    ),
)
