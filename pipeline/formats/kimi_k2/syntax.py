"""How Kimi K2 writes a turn. The line breaks are not part of it.

Need the weather.</think>Checking.<|tool_calls_section_begin|>
<|tool_call_begin|>functions.get_weather:0<|tool_call_argument_begin|>{"city": "Paris"}
<|tool_call_end|><|tool_calls_section_end|><|im_end|>
"""

import re

from unspool.events import ToolCall
from unspool.stages.calls.header_json_reader import Header
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.lexing.terminals import either
from unspool.syntax.header_json import HeaderJson
from unspool.syntax.think_tags import think_tags

THINK = ("<think>", "</think>")
SECTION = ("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>")
CALL = ("<|tool_call_begin|>", "<|tool_call_end|>")
ARGUMENTS = "<|tool_call_argument_begin|>"
STOP = "<|im_end|>"
MEDIA = ("<|media_begin|>", "<|media_content|>", "<|media_pad|>", "<|media_end|>")
RESERVED = ("<|im_user|>", "<|im_assistant|>", "<|im_system|>", "<|im_middle|>", *MEDIA)

_header = re.compile(r"(functions\.)?([^\n{}]*):[0-9]+").fullmatch


def call_id(name: str, number: int) -> str:
    return f"functions.{name}:{number}"


def _read_header(text: str, tools: Toolbox) -> Header | None:
    """The header is the call's id, and the only place that names the tool."""
    text = text.strip()
    found = _header(text)
    name = found[2].strip() if found else ""
    if found and name and (found[1] or name in tools.names() or not name.startswith("function")):
        return Header(name, text)
    squashed = re.compile(r"[\W_]+").sub
    mangled = squashed("", text).lower()
    fitting = [
        tool
        for tool in tools.names()
        if re.fullmatch(f"(?:functions?)?{squashed('', tool).lower()}[0-9]*", mangled)
    ]
    if len(fitting) == 1:
        return Header(fitting[0], recovered=True)
    return Header(name, text) if name else None


def _write_header(call: ToolCall, index: int) -> str:
    own = _header(call.id)
    return call.id if own and own[2] == call.name else call_id(call.name, index)


CHANNELS = think_tags(*THINK, may_reopen_at_start=True)
CALLS = HeaderJson(
    section=(
        either(SECTION[0], "<|tool_call_section_begin|>"),
        either(SECTION[1], "<|tool_call_section_end|>"),
    ),
    call=CALL,
    arguments=ARGUMENTS,
    read_header=_read_header,
    write_header=_write_header,
)
