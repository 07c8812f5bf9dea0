"""Z.ai's GLM, and Ling 3. From GLM-4.7 on the prompt opens reasoning, and the line breaks are gone.

<think>Need the weather.</think>
Checking.
<tool_call>get_weather
<arg_key>city</arg_key>
<arg_value>Paris</arg_value>
</tool_call>
"""

from unspool.formats.parts import ChatTemplate, Envelope, Format, Start, Tagged, marker, think_tags

_CALL = "<tool_call>"
_CALLS = Tagged(
    call=(_CALL, "</tool_call>"),
    key=("<arg_key>", "</arg_key>"),
    value=("<arg_value>", "</arg_value>"),
    bare_json=True,
    also=Envelope(call=(_CALL, "</tool_call>")),
)
_ON_A_LINE = marker(_CALL, before="\n"), "</tool_call>"

_GLM = Format(
    "glm",
    r"glm-?(4[.p-]?[7-9]|[5-9])(?![0-9b])",
    Start.REASONING_UNLESS_OFF,
    title="GLM-4.7, GLM-5",
    channels=think_tags(),
    calls=_CALLS,
    stop=("<|user|>", "<|observation|>", "<|endoftext|>"),
    reserved=("<|system|>", "<|assistant|>", "<tool_response>", "</tool_response>"),
    prompt=ChatTemplate(),
)

FORMATS = (
    _GLM,
    _GLM.replace(
        name="glm_4_5",
        models=r"glm-?4[.p-]?[56](?![0-9b])",
        start=Start.CONTENT,
        title="GLM-4.5, GLM-4.6",
        channels=think_tags("<think>", marker("</think>", after="\n"), lead="\n"),
        calls=_CALLS.replace(
            call=_ON_A_LINE, spacing="\n", separator="", also=Envelope(call=_ON_A_LINE)
        ),
    ),
    _GLM.replace(
        name="ling3",
        models=r"ling-?3(?![0-9b])",
        title="Ling 3",
        stop=("<|role_end|>", "<|endoftext|>"),
        reserved=("<role>", "</role>", "<tool_response>", "</tool_response>"),
    ),
)
