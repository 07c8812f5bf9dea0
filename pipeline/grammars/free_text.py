"""The grammar of an answer, in formats where a call can begin one with no marker."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Final

from unspool.grammars import tags
from unspool.requests.chat_request import Json

_WHITESPACE: Final = "".join(char for char in map(chr, range(0x3001)) if char.isspace())


def text_beginning_safely(excludes: Sequence[str], beginnings: Mapping[str, Json]) -> Json:
    """Free text. If its first visible character is among `beginnings`, it goes on as they say."""
    if not beginnings:
        return tags.text(excludes)
    # The first character is matched apart, so `excludes` alone would miss a marker that it begins.
    initials = sorted({text[0] for text in excludes} - {*beginnings, *_WHITESPACE})
    other = tags.regex(f"[^{_escaped([*_WHITESPACE, *beginnings, *initials])}]")
    choices = [tags.sequence(other, tags.text(excludes))]
    for char in initials:
        rests = [text[1:] for text in excludes if text[0] == char]
        if all(rests):
            choices.append(tags.sequence(char, tags.text([*excludes, *rests])))
    choices += [tags.sequence(char, rest) for char, rest in beginnings.items()]
    space = tags.regex(f"[{_escaped(_WHITESPACE)}]{{0,8}}")
    return tags.sequence(space, tags.optional(tags.any_of(choices)))


def _escaped(characters: Iterable[str]) -> str:
    return "".join(f"\\u{ord(char):04x}" if ord(char) <= 0xFFFF else char for char in characters)
