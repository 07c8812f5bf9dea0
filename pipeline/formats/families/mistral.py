"""Mistral's models. The version of the tokenizer decides how calls are written.

    v11 and later    [THINK]Need it.[/THINK][TOOL_CALLS]get_weather[ARGS]{"city": "Paris"}
    v3 and v7        [TOOL_CALLS] [{"name": "get_weather", "arguments": {"city": "Paris"}}]

v11 may put `[CALL_ID]` and an id after the name. A call inside reasoning is only a thought.
"""

from unspool.formats.parts import (
    ChatTemplate,
    EnvelopeList,
    Format,
    HeaderJson,
    Pattern,
    marker,
    think_tags,
)

_LIST = EnvelopeList(section=(marker("[TOOL_CALLS]", after=" "), None), id_position="last")


def _named(token: bool = True) -> HeaderJson:
    return HeaderJson(
        call=("[TOOL_CALLS]", None),
        header=Pattern(variants="{name}[CALL_ID]{id}"),
        in_header=[marker("[CALL_ID]", token=token)],
        arguments=marker("[ARGS]", token=token),
    )


_MISTRAL = Format(
    "mistral",
    r"(mi|magi|dev|code|mini)stral",
    title="Mistral Small 3.2 and later, Ministral 3, Devstral, Magistral",
    channels=think_tags("[THINK]", "[/THINK]", calls_end_reasoning=False),
    calls=_named().replace(also=_LIST),
    stop=[marker("</s>", token=False, counts="at_the_end")],
    reserved=("[INST]", "[/INST]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[AVAILABLE_TOOLS]"),
    prompt=ChatTemplate("<s>", "</s>"),
)

FORMATS = (
    _MISTRAL,
    _MISTRAL.replace(
        name="magistral_2506",
        models=r"magistral.*2506",
        title="Magistral 2506",
        channels=think_tags(calls_end_reasoning=False),
    ),
    _MISTRAL.replace(
        name="mistral_v3",
        models=(
            r"mistral-?(7b|nemo)",
            "mixtral",
            r"[a-z]+[sx]tral.*-(24[01][0-9]|250[1-5])(?![0-9])",
            r"mistral-small-?3\.1",
            "codestral-22b",
        ),
        title="Mistral 7B, Nemo, Mixtral, and others up to May 2025",
        channels=think_tags(None),
        # The later markers are plain text in these vocabularies.
        calls=_LIST.replace(also=_named(token=False)),
    ),
)
