"""Splits a call's arguments as Moonshot's encoder does, so that values keep the model's bytes."""

import json
import re

from unspool.stages.calls.kinds import json_type

# Only a value's type and its end are needed, so a very long integer need not be converted.
_decode = json.JSONDecoder(strict=False, parse_int=lambda digits: 0).raw_decode
_punctuation = re.compile(r"[ \t\n\r]*([{}:,])[ \t\n\r]*").match


def members_of(text: str) -> list[tuple[str, str, str]] | None:
    """The key, type tag and body of each member; None if `text` does not begin with an object."""
    members: list[tuple[str, str, str]] = []
    mark = _punctuation(text)
    if mark is None or mark[1] != "{":
        return None
    if text.startswith("}", mark.end()):
        return members
    try:
        while text.startswith('"', mark.end()):
            key, end = _decode(text, mark.end())
            colon = _punctuation(text, end)
            if colon is None or colon[1] != ":":
                break
            value, end = _decode(text, colon.end())
            body = value if isinstance(value, str) else text[colon.end() : end]
            members.append((key, json_type(value).replace("integer", "number"), body))
            mark = _punctuation(text, end)
            if mark is None or mark[1] != ",":
                return members if mark and mark[1] == "}" else None
    except (ValueError, RecursionError):
        pass
    return None
