"""Moonshot's Kimi K3 and K3.1. The line breaks are not part of it.

    Need the weather.<|close|>think<|sep|>
    <|open|>response<|sep|>Checking.<|close|>response<|sep|>
    <|open|>tools<|sep|><|open|>call tool="get_weather" index="1"<|sep|>
    <|open|>argument key="city" type="string"<|sep|>Paris<|close|>argument<|sep|>
    <|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|><|end_of_msg|>

Only the four markers in angle brackets are control tokens; element names are ordinary text.
"""

import re
from typing import Any

from unspool.formats.parts import Attributes, Elements, Format, KimiEncoder, Start, Tagged, marker

_TOKENS = _OPEN, _CLOSE, _SEP = "<|open|>", "<|close|>", "<|sep|>"
_MEDIA = ("<|media_begin|>", "<|media_content|>", "<|media_pad|>", "<|media_end|>")
_ESCAPES = {"&": "&amp;", '"': "&quot;"}

# Some detokenizers put spaces around control tokens.
_PAD = r"\s{0,4}+"
_END = _PAD + re.escape(_SEP)
# Possessive throughout: `regex` otherwise misses that one more attribute could still begin.
_ATTRIBUTES = r'(?:\s{1,4}+\w{1,32}+="[^"<]{0,256}+"){0,8}+'
_NAMES = "think|response|tools|call|argument|json|message"


def _tag(token: str, name: str, attribute: str = "") -> Any:
    head = re.escape(token) + _PAD + name
    unended = rf"(?:{_END[:-1]}(?=[\s<])|(?!\w{{0,32}}+{_ATTRIBUTES}{_END}))"
    return marker(
        token + name + attribute + _SEP,
        tokens=_TOKENS,
        pattern=f"{head}(?:{attribute})?{_END}" if attribute else head + _END,
        damaged=f"{head}{_ATTRIBUTES}(?:{_END}|{unended})" if attribute else head + unended,
    )


def _head(name: str) -> Any:
    """An opening tag up to its attributes."""
    pattern = re.escape(_OPEN) + _PAD + name
    return marker(_OPEN + name, tokens=_TOKENS, pattern=pattern, followed_by=r"[\s<]")


_ANY_TAG = marker(
    _OPEN,
    tokens=_TOKENS,
    pattern=rf"<\|(?:open|close)\|>(?:{_PAD}\w{{0,32}}+{_ATTRIBUTES}{_END}"
    rf"|(?:{_PAD}(?:{_NAMES})|\w{{0,32}}+){_ATTRIBUTES})",
)

_KIMI_K3 = Format(
    "kimi_k3",
    r"kimi-?k3(?![0-9])",
    Start.REASONING_UNLESS_OFF,
    title="Kimi K3",
    channels=Elements(
        reasoning=(_tag(_OPEN, "think"), _tag(_CLOSE, "think")),
        content=(_tag(_OPEN, "response"), _tag(_CLOSE, "response")),
        end=_tag(_CLOSE, "message"),
    ),
    calls=Tagged(
        section=(_tag(_OPEN, "tools"), _tag(_CLOSE, "tools")),
        call=(_head("call"), _tag(_CLOSE, "call")),
        header=Attributes(name="tool", index="index", escapes=_ESCAPES),
        name_end=_SEP,
        key=(_head("argument"), _SEP),
        key_header=Attributes(name="key", type="type", untyped="string", escapes=_ESCAPES),
        value=(None, _tag(_CLOSE, "argument")),
        json_body=(_tag(_OPEN, "json", ' type="object"'), _tag(_CLOSE, "json")),
        bare_json=True,
    ),
    stop=("<|end_of_msg|>", _tag(_CLOSE, "message")),
    reserved=(_ANY_TAG, *_MEDIA),
    unspoken="[EOS]",
    prompt=KimiEncoder(),
)

FORMATS = (
    _KIMI_K3,
    _KIMI_K3.replace(
        name="kimi_k3_1",
        title="Kimi K3.1",
        models=r"kimi-?k3[.p-]?1(?![0-9bt])",
        prompt=KimiEncoder(("low", "medium", "high", "max")),
    ),
)
