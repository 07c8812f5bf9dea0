"""Fits a declaration of calls to where the probes' names, keys and values turn up.

A `CallFrame` is what stands around the body of each call, and around them all.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from unspool.events import UsageError
from unspool.formats.learning.lexicon import Lexicon, leading_space, trailing_space, whole_tags
from unspool.formats.learning.probe_turns import IDS, KEYS, NAMES, NUMBER, NUMBER_KEY, VALUES
from unspool.formats.parts.delimited import HeaderJson
from unspool.formats.parts.envelope import Envelope, EnvelopeList
from unspool.formats.parts.headers import Attributes, Pattern
from unspool.formats.parts.literals import Braced, Pythonic
from unspool.formats.parts.markers import Spelling, marker
from unspool.formats.parts.nested import Nested
from unspool.formats.parts.sides import Calls
from unspool.formats.parts.tagged import CDATA, Tagged
from unspool.requests.chat_request import Json

Span: TypeAlias = tuple[int, int]


class CallFrame(NamedTuple):
    """`section[0]` `opening` BODY `closing` `separator` `opening` BODY `closing` `section[1]`"""

    opening: str
    closing: str
    separator: str = ""
    section: tuple[str, str] = ("", "")

    def fields(self, lexicon: Lexicon, spacing: str = "", framed: bool = False) -> Json:
        """The keywords that give this frame to a shape of call, such as `HeaderJson`.

        With `framed`, the whitespace between a call's markers and its body is their framing.
        """
        if not self.opening.strip():
            raise UsageError("no marker opens a call")
        inner = bool(self.section[0].strip())

        def spelling(text: str, inner: bool, before: str = "", after: str = "") -> Spelling | None:
            if not text.strip():
                return None
            return lexicon.spelling(text, before=before, after=after, inner=inner)

        opening = spelling(
            self.opening, inner, after=trailing_space(self.opening) if framed else ""
        )
        closing = spelling(
            self.closing, inner, before=leading_space(self.closing) if framed else ""
        )
        fields: Json = {"call": (opening, closing), "spacing": spacing, "separator": self.separator}
        if inner:
            begin, end = self.section
            # With no closing marker, the section runs to the end of the turn.
            fields["section"] = (
                spelling(begin, False, after=trailing_space(begin).removeprefix(spacing)),
                spelling(end, False, before=leading_space(end).removeprefix(spacing)),
            )
            if not end.strip():
                whole = spelling(
                    begin + self.opening, False, after=opening.after if opening else ""
                )
                assert whole is not None
                assert opening is not None
                del fields["section"]
                fields["call"] = whole.replace(variants=[opening.replace(after="")]), closing
            elif opening is not None and not re.search(r"\w", opening.text):
                fields["loose_call"] = fields["section"][0]  # mere punctuation opens no call alone
        return fields


def frame_around(text: str, bodies: Sequence[Span], lexicon: Lexicon) -> CallFrame:
    """What the gaps before and between calls share is the call's marker; the rest is a section."""
    head, tail = text[: bodies[0][0]], text[bodies[-1][1] :]
    if len(bodies) == 1:
        return CallFrame(head, tail)
    between = text[bodies[0][1] : bodies[1][0]]
    closing = whole_tags(lexicon.shared_start(between, tail)).rstrip()
    *earlier, last = closing.split() or [""]
    if earlier and head.startswith(last):  # a token that begins every marker, and so the next one
        closing = closing.removesuffix(last).rstrip()
    opening = lexicon.shared_end(head, between[len(closing) :])
    if re.match(r"[>|\]]+\s*[<\[]", opening):  # the end of two different tags
        opening = opening.lstrip(">|]")
    opening = opening.lstrip()
    separator = between[len(closing) : len(between) - len(opening)]
    return CallFrame(
        opening, closing, separator, (head.removesuffix(opening), tail[len(closing) :])
    )


class CallHeader(NamedTuple):
    pattern: Pattern
    spans: list[Span]


def header_of(text: str, lexicon: Lexicon) -> CallHeader:
    """Each call's name, with its id, its number and a prefix such as "call:" if it has them."""
    spans, patterns = list[Span](), list[str]()
    for index, (name, id) in enumerate(zip(NAMES, IDS, strict=True)):
        own = rf"(?:(?<![\w<])[a-z]+[.:])?{name}(?:[:#.-]{index}(?![0-9]))?"
        if found := re.search(rf"(?:{id}.{{1,60}}?)?{own}(?:.{{1,60}}?{id})?", text, re.DOTALL):
            spans.append(found.span())
            pattern = found[0].replace(name, "{name}").replace(id, "{id}")
            patterns.append(re.sub(rf"(?<=\{{name\}}.){index}", "{index}", pattern))
    if not patterns:
        raise UsageError("no call shows the name of its tool")
    return CallHeader(Pattern(patterns[0], is_id="{index}" in patterns[0]), spans)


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
    begin = begin.replace(tolerated=[marker(begin.text + CDATA[0], token=False)])
    end = end.replace(tolerated=[marker(CDATA[1] + end.text, token=False)])
    if calls.value[0] is None:
        return calls.replace(key=(calls.key[0], begin), value=(None, end))
    return calls.replace(value=(begin, end))
