"""What stands around the body of each call, and around them all."""

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from unspool.events import UsageError
from unspool.formats.learning.lexicon import Lexicon, leading_space, trailing_space, whole_tags
from unspool.formats.learning.probe_turns import IDS, NAMES
from unspool.formats.parts.headers import Pattern
from unspool.formats.parts.markers import Spelling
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
