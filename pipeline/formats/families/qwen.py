"""Qwen, and other models that write calls as Nous Research's Hermes does.

    <think>
    Need the weather.
    </think>

    Checking.
    <tool_call>
    {"name": "get_weather", "arguments": {"city": "Paris"}}
    </tool_call>

Qwen3-Coder, and Qwen3.5 and later, write a call so:

    <tool_call>
    <function=get_weather>
    <parameter=city>
    Paris
    </parameter>
    </function>
    </tool_call>

Nemotron 3, Step 3.5, MiMo-V2 and Granite 4.2 have those tags too, with other line breaks.
"""

from unspool.formats.parts import ChatTemplate, Envelope, Format, Start, Tagged, marker, think_tags

_CALL = "<tool_call>"
_THINK = marker("<think>", after="\n"), marker("</think>", before="\n", after="\n\n")
_WORD, _SPACE = r"[^<>\n]{1,256}+>", r"\s{0,1024}+"

_HERMES = Format(
    "hermes",
    (r"qwen-?[23](?![0-9])", r"(deep)?hermes-?[234](?![0-9])", r"mimo-?(vl|7b)"),
    title="Qwen3, Qwen2.5, Hermes",
    channels=think_tags(*_THINK, may_reopen_at_start=True),
    calls=Envelope(
        call=(marker(_CALL, before="\n"), "</tool_call>"),
        spacing="\n",
        separator="",
    ),
    stop=("<|im_end|>", "<|endoftext|>"),
    reserved=("<|im_start|>", "<tool_response>", "</tool_response>"),
    prompt=ChatTemplate(),
)

_XML_CALLS = Tagged(
    section=(marker(_CALL, before="\n\n"), "</tool_call>"),
    call=(marker("<function=", token=False), marker("</function>", token=False)),
    loose_call=marker(
        "<function=",
        before="\n\n",
        token=False,
        followed_by=f"{_WORD}{_SPACE}(?:<parameter=|</function>)",
    ),
    name_end=marker(">", token=False),
    key=(marker("<parameter=", token=False), marker(">", after="\n", token=False)),
    value=(None, marker("</parameter>", before="\n", token=False)),
    spacing="\n",
    separator="\n</tool_call>\n<tool_call>\n",
    bare_json=True,
    also=Envelope(call=(marker(_CALL, before="\n\n"), "</tool_call>")),
)

_QWEN3_XML = _HERMES.replace(
    name="qwen3_xml",
    models=r"qwen-?3([.p][5-9]|-[5-9](?![0-9.b]))",
    start=Start.REASONING_UNLESS_OFF,
    title="Qwen3.5 and later",
    calls=_XML_CALLS,
)

_NEMOTRON3 = _QWEN3_XML.replace(
    name="nemotron3",
    models=(
        r"nemotron-?((nano|super|ultra)-)?3(?![0-9b]|-8b)",
        r"granite-?4[.p-][2-9](?![0-9b])",
    ),
    title="Nemotron 3, 3.5, Granite 4.2",
    channels=think_tags(
        marker("<think>", after="\n"),
        marker("</think>", before="\n", after="\n"),
        may_reopen_at_start=True,
    ),
    calls=_XML_CALLS.replace(
        section=(marker(_CALL, before="\n"), marker("</tool_call>", after="\n"))
    ),
)
_UNSPACED_CALLS = _XML_CALLS.replace(separator="\n</tool_call><tool_call>\n")

FORMATS = (
    _HERMES,
    _HERMES.replace(
        name="qwen3_thinking",
        models=(r"qwen-?3.*thinking", "qwq"),
        start=Start.REASONING,
        title="Qwen3 Thinking, QwQ",
    ),
    _QWEN3_XML,
    _QWEN3_XML.replace(
        name="qwen3_xml_small",
        models=r"qwen-?3[.p-]5-(0[.-]8|2)b",
        start=Start.REASONING_IF_ON,
        title="Qwen3.5 0.8B, 2B",
    ),
    _QWEN3_XML.replace(
        name="qwen3_coder", models=r"qwen-?3-?coder", start=Start.CONTENT, title="Qwen3-Coder"
    ),
    _QWEN3_XML.replace(
        name="qwen4",
        models=r"qwen-?4(?![0-9b])",
        title="Qwen4",
        channels=think_tags(*_THINK, calls_end_reasoning=False, may_reopen_at_start=True),
    ),
    _HERMES.replace(name="smollm3", models=r"smollm-?3(?![0-9b])", title="SmolLM3"),
    _NEMOTRON3,
    _NEMOTRON3.replace(
        name="step3_5",
        # A checkpoint's folder is often named as in "step-5" or "step-3500".
        models=(r"step-?3[.p][5-9](?![0-9a-z])", r"step-?(3-?[5-9]|5)-(flash|pro|preview)"),
        start=Start.REASONING,
        title="Step 3.5, Step 5",
        calls=_UNSPACED_CALLS,
        prompt=ChatTemplate("<｜begin▁of▁sentence｜>", "<|im_end|>"),
    ),
    _QWEN3_XML.replace(
        name="mimo",
        models=r"mimo-?v2",
        start=Start.CONTENT,
        title="MiMo-V2 and later",
        channels=think_tags(),
        # A value begins on its tag's line, so a line break there belongs to it.
        calls=_UNSPACED_CALLS.replace(
            key=(marker("<parameter=", token=False), marker(">", token=False)),
            value=(None, marker("</parameter>", token=False)),
        ),
    ),
)
