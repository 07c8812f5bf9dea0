"""What tests must allow where arguments are nested elements, and nowhere else."""

import re

from unspool.formats import Nested
from unspool.formats.parts.markers import text_of
from unspool.stages.calls.shapes import json_type


def is_nested(format):
    return isinstance(format.calls, Nested)


def schema_of(value):
    """Types at every depth, which elements need since they state none."""
    if isinstance(value, dict):
        return {"type": "object", "properties": {k: schema_of(v) for k, v in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "prefixItems": list(map(schema_of, value))}
    return {"type": json_type(value)}


def with_paired_tags(format, text):
    """Each closing tag with the key of its element. No grammar can demand that of a free key."""
    if not is_nested(format):
        return text
    calls, keys = format.calls, []
    opening, closing, end = map(text_of, (*calls.element, calls.tag_end))
    others = "|".join(mark.pattern for mark in calls.call_marks)
    others += "".join(f"|{re.escape(text_of(mark))}" for mark in calls.section or ())
    tag = f"{others}|({re.escape(closing)}|{re.escape(opening)})(.*?){re.escape(end)}"

    def paired(found):
        if found[1] == opening:
            keys.append(found[2])
        return closing + keys.pop() + end if found[1] == closing else found[0]

    return re.sub(tag, paired, text)
