"""Gives a raw value the type that its schema allows."""

import re

from unspool.stages.calls.json_text import JSON_SPACE, is_json, quote
from unspool.stages.calls.kinds import Kinds
from unspool.stages.calls.transcoder import python_to_json

_integer = re.compile(r"-?(?:0|[1-9][0-9]*)").fullmatch
_number = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?").fullmatch
_CONTAINERS = {"{": "object", "[": "array"}


def type_value(text: str, kinds: Kinds, nesting: int) -> str | None:
    """`text` as JSON, digits unchanged; None if it can only be a string and none is allowed."""
    types, bare = kinds.types, text.strip(JSON_SPACE)
    if text in kinds.words:
        return quote(text)
    # Where a string is allowed, padding shows that one is meant.
    word = text if "string" in types else bare
    if "null" in types and word == "null":
        return word
    if "boolean" in types and word.lower() in ("true", "false"):
        return word.lower()
    if ("integer" in types and _integer(word)) or ("number" in types and _number(word)):
        return word
    if "string" in types:
        structured = "any" in types or _CONTAINERS.get(bare[:1]) in types
        return bare if structured and is_json(bare, nesting) else quote(text)
    value = bare if is_json(bare, nesting) else python_to_json(bare, nesting)
    return value or (quote(text) if "any" in types else None)
