"""Writes other people's text so that a terminal shows it and does not obey it."""

import json
import re
import sys

# Controls but tab and newline; line separators; overrides of the writing direction; surrogates.
_ACTIVE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """`text` with what a terminal acts on written as escapes, which are also JSON's."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def print_json(value: object, indent: int | None = None) -> None:
    print(inert(json.dumps(value, ensure_ascii=False, indent=indent)), flush=True)


def complain(message: str) -> None:
    sys.stdout.flush()
    print(f"unspool: {inert(message)}", file=sys.stderr)
