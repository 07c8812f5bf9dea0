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
"""

from unspool.formats import ChatTemplate, Envelope, Format, Start, Tagged, marker, think_tags

_CALL = marker("<tool_call>", counts="unless_mentioned")
_WORD, _SPACE = r"[^<>\n]{1,256}+>", r"\s{0,1024}+"

_HERMES = Format(
    "hermes",
    (r"qwen-?[23](?![0-9])", r"(deep)?hermes-?[234](?![0-9])"),
    title="Qwen3, Qwen2.5, Hermes",
    channels=think_tags(
        marker("<think>", after="\n"),
        marker("</think>", before="\n", after="\n\n"),
        may_reopen_at_start=True,
    ),
    calls=Envelope(
        call=(marker(_CALL, before="\n"), "</tool_call>"),
        spacing="\n",
        separator="",
    ),
    stop=("<|im_end|>", "<|endoftext|>"),
    reserved=("<|im_start|>", "<tool_response>", "</tool_response>"),
    prompt=ChatTemplate(),
)

_QWEN3_XML = _HERMES.replace(
    name="qwen3_xml",
    models=r"qwen-?3([.p][5-9]|-[5-9](?![0-9.b]))",
    start=Start.REASONING_UNLESS_OFF,
    title="Qwen3.5 and later",
    calls=Tagged(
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
    ),
)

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
)
