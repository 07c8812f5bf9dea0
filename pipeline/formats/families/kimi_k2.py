"""Moonshot's Kimi K2 family. The line breaks are not part of it.

    Need the weather.</think>Checking.<|tool_calls_section_begin|>
    <|tool_call_begin|>functions.get_weather:0<|tool_call_argument_begin|>{"city": "Paris"}
    <|tool_call_end|><|tool_calls_section_end|><|im_end|>

Its members differ in where the output starts.
"""

from unspool.formats.parts import (
    Format,
    HeaderJson,
    KimiTemplate,
    Pattern,
    Start,
    either,
    think_tags,
)

_MEDIA = ("<|media_begin|>", "<|media_content|>", "<|media_pad|>", "<|media_end|>")

_KIMI_K2 = Format(
    "kimi_k2",
    r"kimi-?k2[5-9]?(?![0-9])",
    Start.REASONING_UNLESS_OFF,
    title="Kimi K2.5, K2.6",
    channels=think_tags(may_reopen_at_start=True),
    calls=HeaderJson(
        section=(
            either("<|tool_calls_section_begin|>", "<|tool_call_section_begin|>"),
            either("<|tool_calls_section_end|>", "<|tool_call_section_end|>"),
        ),
        call=("<|tool_call_begin|>", "<|tool_call_end|>"),
        header=Pattern("functions.{name}:{index}", is_id=True, tolerated="{name}:{index}"),
        arguments="<|tool_call_argument_begin|>",
    ),
    stop="<|im_end|>",
    reserved=("<|im_user|>", "<|im_assistant|>", "<|im_system|>", "<|im_middle|>", *_MEDIA),
    unspoken=("[EOS]", "[EOT]"),
    prompt=KimiTemplate(),
)
_OLDER = _KIMI_K2.replace(start=Start.CONTENT, prompt=KimiTemplate(media=("image", "image_url")))

FORMATS = (
    _KIMI_K2,
    _OLDER.replace(
        name="kimi_k2_instruct",
        title="Kimi K2 Instruct, 0905",
        # With no later version after it, "K2" is the first one.
        models=r"kimi-?k2(?![0-9]|[.p-][5-9](?![0-9bt]))",
    ),
    # This model opens its reasoning itself.
    _OLDER.replace(
        name="kimi_k2_thinking",
        title="Kimi K2 Thinking",
        models=r"kimi-?k2(-[a-z]\w*)*?-?thinking",
    ),
    _KIMI_K2.replace(
        name="kimi_k2_7",
        title="Kimi K2.7",
        models=r"kimi-?k2[.p-]?7(?![0-9b])",
        start=Start.REASONING,
        prompt=KimiTemplate(always_thinks=True),
    ),
)
