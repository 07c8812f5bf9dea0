"""Hypothesis strategies for messages, and for soups of markers."""

import json
from functools import cache

from hypothesis import strategies as st

import unspool
from support import tool
from support.elements import is_nested, schema_of
from support.own_formats import LEARNED, OWN
from unspool import Message, ToolCall
from unspool.stages.calls.kinds import json_type

# A variant that differs only in its start or its prompt would repeat the same costly tests.
_BUILT_IN = {
    repr((f.channels, f.calls, f.stop)): f for f in reversed(unspool.formats.all_formats())
}

FORMATS = [
    *reversed(_BUILT_IN.values()),
    *OWN,
    *LEARNED,
    unspool.formats.format_for("hy_v3").in_dialect(":opensource").replace(name="hy_v3_suffixed"),
]

_PIECES = [
    *"ab <>|/\"'\\{}[]&:,\n\té東🌸",
    "<|",
    "</",
    "think",
    "&amp;",
    "null",
    "42",
    "\u2028",
    "\x01",
]
texts = st.lists(st.sampled_from(_PIECES), max_size=12).map("".join)


def _values(keys):
    return st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False, allow_infinity=False)
        | texts,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=5,
    )


values = _values(texts)
_tag_names = st.just("item") | texts.filter(lambda t: t[:1] != "/" and {*t}.isdisjoint(">\n"))
_element_values = _values(_tag_names)
_keys = st.sampled_from(["city", "name", "arguments", "_id", "x1", "größe"])
_names = st.sampled_from(["get_weather", "fs.read", "list-files", "f"])


@st.composite
def turns(draw, format, text=texts):
    """A message that the format can say, and the options with which to read it."""
    thinks = "reasoning" in format.table.modes
    clean = text.filter(lambda t: not any(token in t for token in format.table.tokens))
    # Text that ends in the start of a marker cannot be told from a marker that was cut off.
    closed = clean.map(lambda t: t and f"a{t}.")
    calls, tools = [], []
    value, typed = (_element_values, schema_of) if is_nested(format) else (values, json_type)
    for i, name in enumerate(draw(st.lists(_names, max_size=3, unique=True))):
        arguments = draw(st.dictionaries(_keys, value, max_size=3))
        written = json.dumps(arguments, ensure_ascii=draw(st.booleans()))
        calls.append(ToolCall(f"functions.{name}:{i}", name, written))
        tools.append(tool(name, **{key: typed(given) for key, given in arguments.items()}))
    message = Message(draw(closed) if thinks else "", draw(closed), calls)
    return message, {"tools": tools, "thinking": draw(st.booleans())}


SAMPLE = Message(
    "Hm.",
    "On it.",
    [
        ToolCall("", "f", '{"s": "text", "n": 3, "o": {"k": [1, "x"]}}'),
        ToolCall("", "g", "{}"),
    ],
)
SAMPLE_TOOLS = [tool("f", s="string", n="integer", o="object"), tool("g")]


@cache
def ingredients(format):
    marks = sorted({mark.text for mark in format.table.marks} | format.table.tokens)
    halves = [mark[: len(mark) // 2] for mark in marks]
    loose = [
        "{",
        "}",
        "[",
        "]",
        "(",
        ")",
        '"',
        "'",
        "\\",
        ":",
        ",",
        "=",
        " ",
        "\n",
        "<",
        "3",
        "\ud800",
    ]
    headers = ["f", "functions.f:0", ' tool="f"', ' key="s"', ' key="n" type="number"', '{"s": "']
    return [*marks, *marks, *halves, *loose, *headers]


@st.composite
def soups(draw, format):
    """Pieces of output: markers at random, or a valid output with a few such pieces put in.

    Each `None` stands for a word, which the test must find again.
    """
    pieces = st.lists(st.sampled_from(ingredients(format)) | st.none(), max_size=25)
    if draw(st.booleans()):
        return draw(pieces)
    soup = list(format.write(SAMPLE, thinking=True))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(soup)))
        soup[at : at + draw(st.sampled_from([0, 0, 1, 8, 30, 999]))] = draw(pieces)[:3]
    return soup
