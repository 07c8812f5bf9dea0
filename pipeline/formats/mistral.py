"""Mistral's models. The version of the tokenizer decides how calls are written.

    v11 and later    [THINK]Need it.[/THINK][TOOL_CALLS]get_weather[ARGS]{"city": "Paris"}
    v3 and v7        [TOOL_CALLS] [{"name": "get_weather", "arguments": {"city": "Paris"}}]

v11 may put `[CALL_ID]` and an id after the name. A call inside reasoning is only a thought.
"""

import hashlib
import re

from unspool.prompts.history import calls_of
from unspool.prompts.templates import ChatTemplate
from unspool.requests.chat_request import Json
from unspool.stages.calls.header_json_reader import Header, plain_header
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.lexing.terminals import NEVER, SPACE, Mark, last_word, lookahead, marker
from unspool.syntax.envelope import Envelope
from unspool.syntax.format import Format
from unspool.syntax.header_json import HeaderJson
from unspool.syntax.think_tags import think_tags

_CALLS, _ID = "[TOOL_CALLS]", "[CALL_ID]"


def _read_header(text: str, tools: Toolbox) -> Header | None:
    name, _, id = text.partition(_ID)
    header = plain_header(name, tools)
    return None if header is None or _ID in id else Header(header.name, id.strip())


def _short_id(id: str | None) -> str:
    if id is not None and re.fullmatch("[A-Za-z0-9]{9}", id):
        return id
    return hashlib.sha256(ascii(id).encode()).hexdigest()[:9]


class _Template(ChatTemplate):
    def history(self, messages: list[Json]) -> list[Json]:
        """These templates refuse an id that is not nine letters and digits."""
        messages = super().history(messages)
        for message in messages:
            for call in calls_of(message):
                call["id"] = _short_id(call.get("id"))
            if message["role"] == "tool":
                message["tool_call_id"] = _short_id(message.get("tool_call_id"))
        return messages


MISTRAL = Format(
    "mistral",
    (r"(mi|magi|dev|code|mini)stral",),
    title="Mistral Small 3.2 and later, Ministral 3, Devstral, Magistral",
    channels=think_tags("[THINK]", "[/THINK]", calls_end_reasoning=False),
    calls=HeaderJson(
        call=(_CALLS, None),
        in_header=(_ID,),
        arguments=Mark("[ARGS]", r"\[ARGS\]", "[{", ("[ARGS]",), loose=r"(?=\{)"),
        read_header=_read_header,
    ),
    stop=(last_word("</s>"),),
    reserved=("[INST]", "[/INST]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[AVAILABLE_TOOLS]"),
    prompt=_Template("<s>", "</s>"),
)

FORMATS = (
    MISTRAL,
    MISTRAL.replace(
        name="magistral_2506",
        models=(r"magistral.*2506",),
        title="Magistral 2506",
        channels=think_tags(calls_end_reasoning=False),
    ),
    MISTRAL.replace(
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
        calls=Envelope(
            section=(
                Mark(
                    f"{_CALLS} [", rf"{re.escape(_CALLS)}(?:{SPACE}\[(?![A-Z/]))?", "[", (_CALLS,)
                ),
                marker("]", token=False),
            ),
            call=(lookahead(r"\{", skipping=f",?{SPACE}", starts=",{"), None),
            loose_call=NEVER,
            separator=", ",
        ),
    ),
)
