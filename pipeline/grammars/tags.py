"""The nodes of xgrammar's structural tags, as plain dicts."""

from collections.abc import Iterable, Sequence
from typing import Any, Final

from unspool.requests.chat_request import Json

_FEW: Final = 200
"""Up to so many choices, comparing each pair is quicker than writing them all out."""


def const(text: str) -> Json:
    return {"type": "const_string", "value": text}


def regex(pattern: str) -> Json:
    return {"type": "regex", "pattern": pattern}


def text(excludes: Sequence[str]) -> Json:
    return {"type": "any_text", "excludes": list(excludes)}


def json_value(schema: Any, excludes: Sequence[str] = ()) -> Json:
    node = {"type": "json_schema", "json_schema": schema}
    return node | {"excludes": list(excludes)} if excludes else node


def tag(begin: str, content: Json, end: str) -> Json:
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def optional(content: Json) -> Json:
    return {"type": "optional", "content": content}


def star(content: Json) -> Json:
    return {"type": "star", "content": content}


def sequence(*parts: Json | str | None) -> Json:
    """The parts in a row. A string stands for itself, and None for nothing."""
    elements: list[Json] = []
    for part in filter(None, parts):
        node = const(part) if isinstance(part, str) else part
        for item in node["elements"] if node["type"] == "sequence" else (node,):
            if item["type"] != "const_string":
                elements.append(item)
            elif elements and elements[-1]["type"] == "const_string":
                elements[-1] = const(elements[-1]["value"] + item["value"])
            elif item["value"]:
                elements.append(item)
    if len(elements) > 1:
        return {"type": "sequence", "elements": elements}
    return elements[0] if elements else const("")


def any_of(choices: Iterable[Json]) -> Json:
    elements = list(choices)
    if len(elements) == 1:
        return elements[0]
    # Nodes that are equal may still differ in the order of a schema's keys, which `repr` shows.
    if len(elements) > _FEW or sum(map(elements.count, elements)) > len(elements):
        elements = list({repr(choice): choice for choice in elements}.values())
    return elements[0] if len(elements) == 1 else {"type": "or", "elements": elements}


def separated(tags: Sequence[Json], separator: str, only_one: bool) -> Json:
    return {
        "type": "tags_with_separator",
        "tags": list(tags),
        "separator": separator,
        "at_least_one": True,
        "stop_after_first": only_one,
    }
