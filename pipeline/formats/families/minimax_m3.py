"""MiniMax M3. Here § stands for the control token `]<]minimax[>[`, which begins each tag of a call.

    <mm:think>Need the weather.</mm:think>Checking.§<tool_call>
    §<invoke name="get_weather">§<cities>§<item>Paris§</item>§</cities>§</invoke>
    §</tool_call>

Unless the request decides, the model chooses whether to reason. If it does not, it begins with a
lone `</mm:think>`.
"""

from unspool.formats.parts import (
    Attributes,
    ChatTemplate,
    Format,
    Nested,
    Start,
    marker,
    think_tags,
)

_PREFIX = "]<]minimax[>["
_SECTION, _END_SECTION, _CALL, _END_CALL, _ELEMENT, _END_ELEMENT = (
    marker(_PREFIX + tag, tokens=_PREFIX)
    for tag in ("<tool_call>", "</tool_call>", "<invoke", "</invoke>", "<", "</")
)

FORMATS = (
    Format(
        "minimax_m3",
        r"minimax[.-]?m3(?![0-9])",
        Start.REASONING_IF_ON,
        title="MiniMax M3",
        channels=think_tags(
            "<mm:think>", "</mm:think>", may_reopen_at_start=True, may_close_at_start=True
        ),
        calls=Nested(
            section=(_SECTION, _END_SECTION),
            call=(marker(_CALL, followed_by=r"\s"), _END_CALL),
            header=Attributes(),
            name_end=marker(">", token=False),
            element=(_ELEMENT, _END_ELEMENT),
            spacing="\n",
        ),
        stop=("[e~[",),
        # The last bracket of the first may be the one that begins a call.
        reserved=(marker("]~b]", followed_by=r"(?!<\]minimax)"), "]~!b["),
        prompt=ChatTemplate(bos_token="]~!b[", eos_token="[e~["),
    ),
)
