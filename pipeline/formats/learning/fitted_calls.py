"""Fits a declaration of calls to where the probes' names, keys and values turn up."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from unspool.formats.learning.call_frames import Span, frame_around, header_of
from unspool.formats.learning.fitted_tags import fit_nested, fit_tagged
from unspool.formats.learning.lexicon import Lexicon, leading_space, trailing_space
from unspool.formats.learning.probe_turns import IDS, KEYS, NAMES, VALUES
from unspool.formats.parts.envelope import Envelope, EnvelopeList
from unspool.formats.parts.header_json import HeaderJson
from unspool.formats.parts.headers import Pattern
from unspool.formats.parts.literals import Braced, Pythonic
from unspool.formats.parts.markers import marker
from unspool.formats.parts.sides import Calls
from unspool.requests.chat_request import Json


def fit_calls(texts: dict[str, str], lexicon: Lexicon) -> Calls | None:
    """The first shape that the text has. It may raise UsageError for markers that make no sense."""
    text = texts.get("two calls", texts["a call"])
    for fit in (_envelope, _name_as_key, _header_json, _pythonic, _braced, fit_nested):
        if calls := fit(text, lexicon):
            return calls
    return fit_tagged(text, texts.get("a number", ""), lexicon)


def _objects(text: str, is_wanted: Callable[[Json], bool]) -> Iterator[tuple[Span, Json]]:
    for brace in re.finditer(r"\{", text):
        try:
            found, end = json.JSONDecoder().raw_decode(text, brace.start())
        except ValueError:
            continue
        if is_wanted(found):
            yield (brace.start(), end), found


def _is_arguments(value: Any) -> bool:
    return isinstance(value, dict) and (KEYS[0] in value or KEYS[2] in value)


def _envelope(text: str, lexicon: Lexicon) -> Calls | None:
    found = list(_objects(text, lambda o: any(name in o.values() for name in NAMES)))
    keys: Json = {}
    for position, (key, value) in enumerate(found[0][1].items() if found else ()):
        if value == NAMES[0]:
            keys["name_key"] = key
        elif _is_arguments(value):
            keys["arguments_key"] = key
        elif value in (IDS[0], "0", 0):
            keys |= {"id_key": key, "id_position": "last" if position else "first"}
    if "arguments_key" not in keys:
        return None
    spans = [span for span, _ in found]
    head, tail = text[: spans[0][0]].rstrip(), text[spans[-1][1] :].lstrip()
    if head.endswith("[") and tail.startswith("]"):
        opening, closing = head[:-1], tail[1:]
        section = (
            lexicon.spelling(opening, after=trailing_space(opening)) if opening else None,
            lexicon.spelling(closing, before=leading_space(closing)) if closing else None,
        )
        return EnvelopeList(section=section, bare=not opening, **keys)
    if not head:
        between = text[spans[0][1] : spans[-1][0]]
        return Envelope(call=(None, None), bare=True, separator=between or None, **keys)
    frame = frame_around(text, spans, lexicon)
    return Envelope(**frame.fields(lexicon, spacing=trailing_space(frame.opening)), **keys)


def _name_as_key(text: str, lexicon: Lexicon) -> Calls | None:
    """[{NAME: JSON}]. A call ends with its JSON, so the last brace is the next marker's."""
    spans = [span for span, _ in _objects(text, lambda o: len(o) == 1 and o.keys() <= set(NAMES))]
    head, tail = (text[: spans[0][0]], text[spans[-1][1] :]) if spans else ("", "")
    if not (head.strip("[ \n") and tail.strip()):
        return None
    place = marker("", pattern=r"(?:\}\s{0,16}+,?\s{0,16}+)?", followed_by=r"\{")
    opening = lexicon.spelling(head)
    return HeaderJson(
        section=(opening, lexicon.spelling("}" + tail)),
        call=(place, None),
        loose_call=opening,  # a brace opens no call outside the section
        header=Pattern('{"{name}"'),
        arguments=marker(":", after=" ", token=False),
        separator="}" + (text[spans[0][1] : spans[-1][0]] or ", "),
    )


def _header_json(text: str, lexicon: Lexicon) -> Calls | None:
    bodies = [span for span, _ in _objects(text, _is_arguments)]
    header = header_of(text, lexicon)
    if not bodies or len(bodies) != len(header.spans):
        return None
    spans = [(head[0], body[1]) for head, body in zip(header.spans, bodies, strict=True)]
    gap = text[header.spans[0][1] : bodies[0][0]]
    brace = marker("", followed_by=r"\{", before=gap)
    fields = frame_around(text, spans, lexicon).fields(lexicon, framed=True)
    opening, closing = fields["call"]
    if not lexicon.markers(opening.text) and header.pattern == Pattern():
        # Words that prose may have too open a call only where the rest of its head follows.
        rest = rf"[\w.-]{{1,256}}+\s{{0,16}}+{re.escape(gap.strip())}\s{{0,16}}+\{{"
        is_in_section = "section" in fields
        fields["call"] = opening if is_in_section else opening.replace(followed_by=rest), closing
    return HeaderJson(
        **fields,
        header=header.pattern,
        in_header=lexicon.markers(header.pattern.text),
        arguments=lexicon.framed(gap, inner=True) if gap.strip() else brace,
    )


def _pythonic(text: str, lexicon: Lexicon) -> Calls | None:
    if f"{NAMES[0]}({KEYS[0]}" not in text or ")" not in text:
        return None
    head, tail = text.partition(NAMES[0])[0], text.rpartition(")")[2]
    is_list = head.rstrip().endswith("[") and tail.lstrip().startswith("]")
    if is_list:
        head, tail = head.rstrip()[:-1], tail.lstrip()[1:]
    if not (head.strip() and tail.strip()):
        return Pythonic() if is_list else None
    return Pythonic((lexicon.framed(head), lexicon.framed(tail)), bare=False, lines=not is_list)


def _braced(text: str, lexicon: Lexicon) -> Calls | None:
    found = re.search(rf"\{{{KEYS[0]}: ?(.+?){VALUES[0]}\1,", text)
    header = header_of(text, lexicon)
    if found is None:
        return None
    ends = [
        m.end() for m in re.finditer(rf"(?:{VALUES[1]}|{VALUES[2]}){re.escape(found[1])}\}}", text)
    ]
    if len(ends) != len(header.spans):
        return None
    spans = [(head[0], end) for head, end in zip(header.spans, ends, strict=True)]
    fields = frame_around(text, spans, lexicon).fields(lexicon, framed=True)
    return Braced(**fields, header=header.pattern, quote=found[1])
