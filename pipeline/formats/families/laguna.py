"""Poolside's Laguna, which has GLM's tags. Laguna XS puts a line break around everything.

Need the weather.</think>Checking.<tool_call>get_weather<arg_key>city</arg_key>
<arg_value>Paris</arg_value></tool_call></assistant>
"""

from unspool.formats.parts import ChatTemplate, Format, Start, Tagged, marker, think_tags

_EOS = "〈|EOS|〉"
_CALL = "<tool_call>"
_CALLS = Tagged(
    call=(_CALL, "</tool_call>"),
    key=("<arg_key>", "</arg_key>"),
    value=("<arg_value>", "</arg_value>"),
    bare_json=True,
)

_LAGUNA = Format(
    "laguna",
    r"laguna(?![a-z])",
    Start.REASONING_IF_ON,
    title="Laguna S",
    channels=think_tags(),
    calls=_CALLS,
    # The model may spell its stop with ordinary tokens.
    stop=(marker("</assistant>", token=False), _EOS),
    reserved=("<assistant>", "<tool_response>", "</tool_response>"),
    prompt=ChatTemplate(_EOS, _EOS),
)

FORMATS = (
    _LAGUNA,
    _LAGUNA.replace(
        name="laguna_xs",
        models=r"laguna-?xs",
        title="Laguna XS",
        channels=think_tags(
            marker("<think>", after="\n"),
            marker("</think>", before="\n", after="\n"),
            lead="\n",
            trail="\n",
        ),
        calls=_CALLS.replace(
            call=(marker(_CALL, before="\n"), "</tool_call>"), spacing="\n", separator=""
        ),
    ),
)
