"""OpenAI's Harmony, for gpt-oss. A turn is several messages. The line breaks are not part of it.

    <|channel|>analysis<|message|>Need the weather.<|end|>
    <|start|>assistant<|channel|>commentary<|message|>Checking.<|end|>
    <|start|>assistant<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>
    {"city": "Paris"}<|call|>

A message with a recipient is a call, whatever its channel; the recipient may also come first.
"""

import re
from typing import Any

from unspool.formats.parts import (
    ChatTemplate,
    Format,
    HeaderJson,
    Messages,
    Recipient,
    either,
    marker,
)

_END, _CALL = "<|end|>", "<|call|>"
_TOKENS = _CHANNEL, _CONSTRAIN, _MESSAGE = "<|channel|>", "<|constrain|>", "<|message|>"
_NEXT = marker("<|start|>", after="assistant")

_ANY_CHANNEL = re.escape(_CHANNEL) + r"\w{0,32}+"
_CONTENT_TYPE = rf"(?: ?(?:{re.escape(_CONSTRAIN)} ?| )[\w/-]{{0,32}}+)? ?"


def _heading(channel: str) -> Any:
    pattern = re.escape(_CHANNEL) + channel + _CONTENT_TYPE + re.escape(_MESSAGE)
    return marker(_CHANNEL + channel + _MESSAGE, tokens=_TOKENS, pattern=pattern)


_JSON_ANSWER = marker(f"{_CHANNEL}final {_CONSTRAIN}json{_MESSAGE}", tokens=_TOKENS)

FORMATS = (
    Format(
        "harmony",
        r"gpt-?oss",
        title="gpt-oss",
        channels=Messages(
            reasoning=_heading("analysis"),
            content=marker(_heading("final"), variants=_JSON_ANSWER),
            preamble=_heading("commentary"),
            end=(_END, _CALL),
            next=_NEXT,
            heading_starts=(_CHANNEL, " to="),
            extra_heading=marker(
                _CHANNEL,
                pattern=_ANY_CHANNEL + "(?: to=assistant)?" + _CONTENT_TYPE,
                followed_by=re.escape(_CHANNEL),
            ),
        ),
        calls=HeaderJson(
            call=(
                marker("", followed_by=f"(?:{_ANY_CHANNEL}{_CONTENT_TYPE})? ?to=(?!assistant)"),
                either(_CALL, _END),
            ),
            header=Recipient(
                f"{_CHANNEL}commentary to=functions.{{name}} {_CONSTRAIN}json",
                variants=(
                    f"{_CHANNEL}commentary to=functions.{{name}}",
                    f"{_CHANNEL}commentary to=functions.{{name}}{_CONSTRAIN}json",
                    f" to=functions.{{name}}{_CHANNEL}commentary json",
                    f" to=functions.{{name}}{_CHANNEL}commentary {_CONSTRAIN}json",
                ),
            ),
            in_header=(_CHANNEL, _CONSTRAIN),
            arguments=_MESSAGE,
            ends_at_brace=True,
            separator="<|start|>assistant",
        ),
        stop=("<|return|>", _CALL, "<|endoftext|>"),
        prompt=ChatTemplate(),
    ),
)
