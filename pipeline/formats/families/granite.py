"""IBM's Granite. Version 3 writes a list of calls, and 4.0 and 4.1 write them as Hermes does.

    3    <|tool_call|>[{"name": "get_weather", "arguments": {"city": "Paris"}}]
    3.3  <think>Need a greeting.</think><response>Hello.</response>
    4    <tool_call>
         {"name": "get_weather", "arguments": {"city": "Paris"}}
         </tool_call>

Granite 4.2 writes calls as Qwen3.5 does, and is declared beside it.
"""

from unspool.formats.parts import (
    ChatTemplate,
    Envelope,
    EnvelopeList,
    Format,
    either,
    marker,
    think_tags,
)

_END = "<|end_of_text|>"

_GRANITE3 = Format(
    "granite3",
    r"granite-?3(?![0-9b])",
    title="Granite 3.0 to 3.3",
    channels=think_tags(
        answer=(marker("<response>", token=False), marker("</response>", token=False))
    ),
    calls=EnvelopeList(section=(either("<|tool_call|>", "<tool_call>"), None), bare=True),
    stop=_END,
    reserved=("<|start_of_role|>", "<|end_of_role|>"),
    prompt=ChatTemplate(_END, _END),
)

FORMATS = (
    _GRANITE3,
    _GRANITE3.replace(
        name="granite4",
        models=r"granite-?4(?![0-9b]|[.p-][2-9](?![0-9b]))",
        title="Granite 4.0, 4.1",
        channels=think_tags(),
        calls=Envelope(
            call=(marker("<tool_call>", before="\n"), "</tool_call>"),
            spacing="\n",
            separator="",
        ),
    ),
)
