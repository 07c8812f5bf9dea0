"""Tencent's Hunyuan. HY-V3 writes a turn so:

    Need the weather.</think>Checking.<tool_calls>
    <tool_call>get_weather<tool_sep>
    <arg_key>city</arg_key>
    <arg_value>Paris</arg_value>
    </tool_call>
    </tool_calls><｜hy_eos｜>

Every marker carries its checkpoint's suffix, as in `<think:opensource>`, or none. Where there is
a suffix, the bare spellings are ordinary text.

HY-V4 has no `<tool_sep>` and no line breaks, and ends its turn with `<｜hy_end｜>`.
"""

from unspool.formats.parts import Dialects, Format, HyTemplate, Start, Tagged, think_tags


def _pair(name: str) -> tuple[str, str]:
    return f"<{name}{{dialect}}>", f"</{name}{{dialect}}>"


def _words(*names: str) -> list[str]:
    return [f"<｜{name}{{dialect}}｜>" for name in names]


_CALLS = Tagged(
    section=_pair("tool_calls"),
    call=_pair("tool_call"),
    key=_pair("arg_key"),
    value=_pair("arg_value"),
    bare_json=True,
)
_NAME_END = "<tool_sep{dialect}>"
_NAMES = (
    "think",
    "tool_calls",
    "tool_call",
    "arg_key",
    "arg_value",
    "tool_responses",
    "tool_response",
)
_TAGS = [tag for name in _NAMES for tag in _pair(name)]

_HY_V3 = Format(
    "hy_v3",
    r"(hy|hunyuan)-?v?3(?![0-9bd])",
    Start.REASONING_IF_ON,
    title="Hunyuan Hy3, Hy3-preview",
    channels=think_tags(*_pair("think")),
    calls=_CALLS.replace(name_end=_NAME_END, spacing="\n"),
    stop=_words("hy_eos"),
    reserved=[
        *_TAGS,
        _NAME_END,
        *_words("hy_User", "hy_Assistant", "hy_begin_of_sentence", "hy_pad", "reasoning_mode"),
    ],
    dialects=Dialects(r"(?::[A-Za-z0-9_.-]{1,32})?", ":opensource", {"3.preview": ""}),
    prompt=HyTemplate(),
)

FORMATS = (
    _HY_V3,
    _HY_V3.replace(
        name="hy_v4",
        models=r"(hy|hunyuan)-?v?4(?![0-9bd])",
        start=Start.REASONING_UNLESS_OFF,
        title="Hunyuan Hy4",
        calls=_CALLS,
        stop=_words("hy_end"),
        reserved=[*_TAGS, *_words("hy_start", "hy_middle", "reasoning_mode")],
        prompt=HyTemplate(lowest="high"),
    ),
)
