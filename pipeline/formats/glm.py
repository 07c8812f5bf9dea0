"""Z.ai's GLM. From 4.7 on the prompt opens reasoning, and the line breaks are gone.

<think>Need the weather.</think>
Checking.
<tool_call>get_weather
<arg_key>city</arg_key>
<arg_value>Paris</arg_value>
</tool_call>
"""

from dataclasses import replace

from unspool.prompts.templates import ChatTemplate
from unspool.stages.lexing.terminals import lookahead, marker, next_is, unless_mentioned
from unspool.syntax.format import Format, Start
from unspool.syntax.tagged import Tagged
from unspool.syntax.think_tags import think_tags

_STOP = ("<|user|>", "<|observation|>", "<|endoftext|>")
_CALLS = Tagged(
    call=(unless_mentioned(marker("<tool_call>")), "</tool_call>"),
    key=("<arg_key>", "</arg_key>"),
    value=("<arg_value>", "</arg_value>"),
    implicit_value_ends=(
        lookahead("</tool_call>" + next_is(*map(marker, ("<tool_call>", *_STOP))), starts="<"),
    ),
)

GLM = Format(
    "glm",
    (r"glm-?(4[.p-]?[7-9]|[5-9])(?![0-9b])",),
    Start.REASONING_UNLESS_OFF,
    title="GLM-4.7, GLM-5",
    channels=think_tags(),
    calls=_CALLS,
    stop=_STOP,
    reserved=("<|system|>", "<|assistant|>", "<tool_response>", "</tool_response>"),
    prompt=ChatTemplate(),
)

FORMATS = (
    GLM,
    GLM.replace(
        name="glm_4_5",
        models=(r"glm-?4[.p-]?[56](?![0-9b])",),
        start=Start.CONTENT,
        title="GLM-4.5, GLM-4.6",
        channels=think_tags("<think>", marker("</think>", after="\n"), lead="\n"),
        calls=replace(
            _CALLS,
            call=(unless_mentioned(marker("<tool_call>", before="\n")), "</tool_call>"),
            spacing="\n",
            separator="",
        ),
    ),
)
