"""Hypothesis strategies for messages, and for soups of markers.

Each is a plain function of a random generator, since to draw every choice through Hypothesis takes
as long as to parse the result. The `long` profile does draw them so, and can shrink a failure.
"""

import json
import math
import re
import sys
from functools import cache, partial

from hypothesis import settings
from hypothesis import strategies as st

import unspool
from support import tool
from support.elements import is_nested, schema_of
from support.own_formats import LEARNED, OWN
from unspool import Message, ToolCall
from unspool.stages.calls.shapes import json_type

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
_KEYS = ["city", "name", "arguments", "_id", "x1", "größe"]
_NAMES = ["get_weather", "fs.read", "list-files", "f"]
_EDGES = [0, 1, 2**53 + 1, 2**63, 0.0, 1.0, 0.1, 1e16, 1e-7, 5e-324, sys.float_info.max]

_randoms = st.deferred(lambda: st.randoms(use_true_random=settings().derandomize))


def _some(rng, choices, most):
    """Up to `most` of the choices, and more often few."""
    return [rng.choice(choices) for _ in range(rng.randint(0, rng.choice([most // 3, most])))]


def _text(rng, allowed=lambda text: True):
    text = "".join(_some(rng, _PIECES, 12))
    return text if allowed(text) else _text(rng, allowed)


def _tag_name(rng):
    name = _text(rng, lambda text: text[:1] != "/" and {*text}.isdisjoint(">\n"))
    return rng.choice(["item", name])


def _number(rng):
    whole = rng.getrandbits(rng.choice([4, 16, 64, 128]))
    fraction = math.ldexp(rng.random(), rng.randint(-1, 1) * rng.randint(0, rng.choice([20, 1023])))
    return rng.choice([1, -1]) * rng.choice([whole, fraction, rng.choice(_EDGES)])


def _value(rng, key=_text, depth=3):
    match rng.randrange(7 if depth else 5):
        case 0:
            return rng.choice([None, False, True])
        case 1 | 2:
            return _number(rng)
        case 3 | 4:
            return _text(rng)
        case 5:
            return [_value(rng, key, depth - 1) for _ in range(rng.randint(0, 3))]
        case _:
            return {key(rng): _value(rng, key, depth - 1) for _ in range(rng.randint(0, 3))}


texts, values = _randoms.map(_text), _randoms.map(_value)


def turns(format):
    """A message that the format can say, and the options with which to read it."""
    return _randoms.map(partial(_turn, format))


def _turn(format, rng):
    def prose():
        text = _text(rng, lambda text: not any(token in text for token in format.table.tokens))
        # Text that ends in the start of a marker cannot be told from a marker that was cut off.
        return text and f"a{text}."

    calls, tools = [], []
    inner_key, typed = (_tag_name, schema_of) if is_nested(format) else (_text, json_type)
    for i, name in enumerate(rng.sample(_NAMES, rng.choice([0, 1, 2, 2, 3, 3]))):
        arguments = {key: _value(rng, inner_key) for key in rng.sample(_KEYS, rng.randint(0, 3))}
        written = json.dumps(arguments, ensure_ascii=rng.choice([False, True]))
        calls.append(ToolCall(f"functions.{name}:{i}", name, written))
        tools.append(tool(name, **{key: typed(given) for key, given in arguments.items()}))
    message = Message(prose() if "reasoning" in format.table.modes else "", prose(), calls)
    return message, {"tools": tools, "thinking": rng.choice([False, True])}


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


def soups(format):
    """Pieces of output: markers at random, or a valid output with a few such pieces put in.

    Each `None` stands for a word, which the test must find again.
    """
    return _randoms.map(partial(_soup, format))


def token_soups(format):
    """The same, each piece with whether its markers are real tokens. One in five only looks so."""
    tokens = sorted(format.table.tokens, key=len, reverse=True)
    split = re.compile("|".join([*map(re.escape, tokens), "."]), re.DOTALL).findall

    def soup(rng):
        pieces = _soup(format, rng, rng.choice([list, split]))
        return [(piece, rng.randint(0, 4) > 0) for piece in pieces]

    return _randoms.map(soup)


def _soup(format, rng, split=list):
    pieces = [*ingredients(format), *[None] * len(ingredients(format))]
    if rng.choice([False, True]):
        return _some(rng, pieces, 25)
    soup = split(format.write(SAMPLE, thinking=True))
    for _ in range(rng.randint(0, 3)):
        at = rng.randint(0, len(soup))
        soup[at : at + rng.choice([0, 0, 1, 8, 30, 999])] = _some(rng, pieces, 25)[:3]
    return soup
