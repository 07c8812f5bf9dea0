"""Gives a raw value the type that its schema allows."""

import json
import re
from itertools import product

from unspool.stages.calls.json_text import JSON_SPACE, is_json, quote
from unspool.stages.calls.shapes import Kinds
from unspool.stages.calls.transcoder import python_to_json

_integer = re.compile(r"-?(?:0|[1-9][0-9]*)").fullmatch
_number = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?").fullmatch
_CONTAINERS = {"{": "object", "[": "array"}
TELLING_CHARS = 32
"""A value with no schema streams as a string if this much of it shows that it is one."""
_SEPARATORS = (", ", ": "), (",", ":")
_json_start = re.compile(r"[\[{]|[-+.0-9e]*\Z").match


def may_be_json(start: str) -> bool:
    """Whether a value with no schema that begins so can still be other than a string."""
    return bool(_json_start(start)) or any(w.startswith(start) for w in ("true", "false", "null"))


def untyped_value(text: str, nesting: int) -> str:
    """A value that no schema types is JSON if nothing of it is lost that way, or else a string."""
    is_value = may_be_json(text) and is_json(text, nesting) and _prints_back(text)
    return text if is_value else quote(text)


def _prints_back(text: str) -> bool:
    """Whether JSON is as a printer would write it on one line: `3.1` is, and `3.10` is not."""
    try:
        value = json.loads(text)
        return any(
            json.dumps(value, separators=separators, ensure_ascii=escaped) == text
            for separators, escaped in product(_SEPARATORS, (False, True))
        )
    except (ValueError, RecursionError):  # Python refuses very long integers
        return False


def type_value(text: str, kinds: Kinds, nesting: int) -> str | None:
    """`text` as JSON, digits unchanged; None if it can only be a string and none is allowed."""
    types, bare = kinds.types, text.strip(JSON_SPACE)
    if not types:
        return untyped_value(text, nesting)
    if text in kinds.words:
        return quote(text)
    may_be_text = "any" in types or ("string" in types and not kinds.only_words)
    if may_be_text and _number(text) and not _prints_back(text):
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
