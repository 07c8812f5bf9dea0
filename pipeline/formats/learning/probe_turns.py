"""The turns that a template is asked to show: plain ones to learn from, awkward ones to check."""

import json
from collections.abc import Sequence
from typing import Any, Final

from unspool.events import Message, ToolCall
from unspool.requests.chat_request import Json

# Each of these is found again in what the template writes, so none may occur in another.
QUESTION, FOLLOW_UP, RESULT = "Zq asks this", "Zq asks again", "Zq result"
REASONING, CONTENT = "Zq ponders", "Zq replies"
NAMES: Final = ("zq_first", "zq_second")
KEYS: Final = ("zqka", "zqkb", "zqkc")
VALUES: Final = ("zqva", "zqvb", "zqvc")
NUMBER_KEY, NUMBER = "zqkn", 7319
IDS: Final = ("zqid0000a", "zqid0000b")
"""Some templates insist on nine letters and digits."""


def _call(name: str, arguments: Json) -> ToolCall:
    return ToolCall("", name, json.dumps(arguments, ensure_ascii=False))


_FIRST = _call(NAMES[0], {KEYS[0]: VALUES[0], KEYS[1]: VALUES[1]})
_SECOND = _call(NAMES[1], {KEYS[2]: VALUES[2]})

PLAIN: Final = {
    "an answer": Message(content=CONTENT),
    "a reasoned answer": Message(REASONING, CONTENT),
    "a call": Message(tool_calls=[_FIRST]),
    "two calls": Message(tool_calls=[_FIRST, _SECOND]),
    "a number": Message(tool_calls=[_call(NAMES[0], {NUMBER_KEY: NUMBER})]),
    "no arguments": Message(tool_calls=[_call("zq_idle", {})]),
    "an answer and a call": Message(content=CONTENT, tool_calls=[_FIRST]),
    "a reasoned call": Message(REASONING, tool_calls=[_FIRST]),
    "a reasoned answer and a call": Message(REASONING, CONTENT, [_FIRST]),
}

_AWKWARD_VALUES: Final[dict[str, Any]] = {
    "markup": "a < b && c > d, <b>é</b> &amp; 東京",
    "quotes": """say "hi", it's {fine}: [1] (2)""",
    "lines": "one\n\n    two\n\tthree",
    "backslashes": "C:\\new\\table \\u0041",
    "margins": "\n  padded \n",
    "digits": "42",
    "nothing": "",
    "fraction": -2.5,
    "flag": False,
    "words": ["x y", "z"],
    "nested": {"depth": 2, "inner": {"on": True, "names": ["p", "q"]}},
}
_PROSE = 'If a < b, then "b" wins:\n\n- [x] {1, 2}\n>>> <b>é</b> & so on.'

AWKWARD: Final = {
    "awkward text": Message(f"{REASONING}. {_PROSE}", f"{CONTENT}. {_PROSE}"),
    **{
        f"an awkward value ({key})": Message(tool_calls=[_call("zq_store", {key: value})])
        for key, value in _AWKWARD_VALUES.items()
    },
}


def _schema(value: Any) -> Json:
    kinds = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
    schema: Json = {"type": kinds.get(type(value), "object"), "description": "A value."}
    if isinstance(value, dict):
        schema |= {
            "properties": {key: _schema(item) for key, item in value.items()},
            "required": [],
        }
    elif isinstance(value, list):
        schema["items"] = _schema(value[0])
    return schema


def _tool(name: str, example: Json) -> Json:
    function = {"name": name, "description": "A tool.", "parameters": _schema(example)}
    return {"type": "function", "function": function}


_TOOLS: Final[dict[str, Json]] = {
    NAMES[0]: {KEYS[0]: "", KEYS[1]: "", NUMBER_KEY: 0},
    NAMES[1]: {KEYS[2]: ""},
    "zq_idle": {},
    "zq_store": _AWKWARD_VALUES,
}


def tools_named(names: Sequence[str]) -> list[Json]:
    """Only those that a turn calls, and at least one: each makes a prompt slower to render."""
    return [_tool(name, _TOOLS[name]) for name in names or NAMES[:1]]
