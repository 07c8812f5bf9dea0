"""Fits calls whose arguments are keys and raw values between markers."""

import re

from unspool.formats.learning.call_frames import frame_around, header_of
from unspool.formats.learning.lexicon import Lexicon, leading_space, trailing_space, whole_tags
from unspool.formats.learning.probe_turns import KEYS, NUMBER, NUMBER_KEY, VALUES
from unspool.formats.parts.headers import Attributes
from unspool.formats.parts.markers import Spelling, marker
from unspool.formats.parts.nested import Nested
from unspool.formats.parts.tagged import Tagged
from unspool.requests.chat_request import Json


def fit_tagged(text: str, with_number: str, lexicon: Lexicon) -> Tagged | None:
    """NAME `to_key` KEY `to_value` VALUE `to_next` KEY `to_value` VALUE `rest`"""
    header = header_of(text, lexicon)
    gaps = "(.*?)".join(["", KEYS[0], VALUES[0], KEYS[1], VALUES[1]])
    found = re.compile(gaps, re.DOTALL).match(text, header.spans[0][1])
    if found is None:
        return None
    to_key, to_value, to_next, _ = found.groups()
    last = text.rfind(VALUES[2]) + len(VALUES[2]) if len(header.spans) > 1 else found.end()
    value_close = whole_tags(lexicon.shared_start(to_next, text[last:])).rstrip()
    key_open = to_next[len(value_close) :].lstrip()
    spacing = leading_space(to_next[len(value_close) :])
    if not (value_close and key_open and to_value.strip() and to_key.endswith(key_open)):
        return None
    name_end = to_key.removesuffix(key_open).strip()
    ends = [end + len(value_close) for end in (found.end(), last)]
    bodies = [(span[0], end) for span, end in zip(header.spans, ends, strict=False)]

    def inner(text: str) -> Spelling:
        return lexicon.framed(text, inner=True)

    fields: Json = {}
    number = re.search(f"{NUMBER_KEY}(.*?){NUMBER}", with_number, re.DOTALL)
    typed = re.fullmatch(r'" (\w+)="(true|string)(".*)', to_value, re.DOTALL)
    named = re.fullmatch(r'(.*) (\w+)="', key_open, re.DOTALL)
    if number and number[1] != to_value and typed and named:  # the tag states the value's type
        stated: Json = {"is_string" if typed[2] == "true" else "type": typed[1]}
        fields["key_header"] = Attributes(name=named[2], last_quote=False, **stated)
        key_open, to_value = named[1], typed[3]
    markers = lexicon.markers(to_value)
    key_close, value_open = inner(to_value), None
    if len(markers) == 2 and "".join(markers) == "".join(to_value.split()):
        key_close = inner(markers[0])
        value_open = inner(markers[1] + trailing_space(to_value))
    return Tagged(
        **frame_around(text, bodies, lexicon).fields(lexicon, spacing),
        **fields,
        header=header.pattern,
        name_end=inner(name_end) if name_end else None,
        key=(inner(key_open), key_close),
        value=(value_open, inner(value_close)),
    )


def fit_nested(text: str, lexicon: Lexicon) -> Nested | None:
    """NAME `to_key` KEY `tag_end` VALUE `closing` KEY `tag_end` `to_next` KEY ..."""
    header = header_of(text, lexicon)
    gaps = rf"(.*?){KEYS[0]}(.+?){VALUES[0]}(.+?){KEYS[0]}\2(.+?){KEYS[1]}"
    found = re.compile(gaps, re.DOTALL).match(text, header.spans[0][1])
    if found is None:
        return None
    to_key, tag_end, closing, to_next = found.groups()
    name_end = to_key.removesuffix(to_next.lstrip()).strip()
    ends = [text.rfind(key) + len(key + tag_end) for key in KEYS[1:]]
    bodies = [(span[0], end) for span, end in zip(header.spans, ends, strict=False)]
    frame = frame_around(text, bodies, lexicon)
    return Nested(
        **frame.fields(lexicon, leading_space(to_next)),
        header=header.pattern,
        name_end=lexicon.spelling(name_end, inner=True) if name_end else None,
        element=(lexicon.spelling(to_next), lexicon.spelling(closing)),
        tag_end=lexicon.spelling(tag_end, inner=True),
    )


def with_cdata(calls: Tagged) -> Tagged:
    """The same calls, where a value may stand in an XML CDATA section."""
    begin, end = marker(calls.value[0] or calls.key[1]), marker(calls.value[1])
    begin = begin.replace(tolerated=[marker(f"{begin.text}<![CDATA[", token=False)])
    end = end.replace(tolerated=[marker(f"]]>{end.text}", token=False)])
    if calls.value[0] is None:
        return calls.replace(key=(calls.key[0], begin), value=(None, end))
    return calls.replace(value=(begin, end))
