"""The grammar of an answer, in formats where a call can begin one with no marker."""

from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from unspool.grammars import tags
from unspool.requests.chat_request import Json

_WHITESPACE: Final = "".join(char for char in map(chr, range(0x3001)) if char.isspace())


class Beginning(NamedTuple):
    """Text that begins with `character` is no call if it lacks all of `signs`."""

    character: str
    signs: Sequence[str] = ()
    until: str | None = None
    """The signs count only up to this character."""


def text_beginning_safely(excludes: Sequence[str], beginnings: Sequence[Beginning]) -> Json:
    """Free text, which keeps to one of `beginnings` if that is its first visible character."""
    if not beginnings:
        return tags.text(excludes)
    # The first character is matched apart, so `excludes` alone would miss a marker that it begins.
    special = {text[0]: Beginning(text[0]) for text in excludes if not text[0].isspace()}
    for character in dict.fromkeys(beginning.character for beginning in beginnings):
        special[character] = _all_of([b for b in beginnings if b.character == character])
    other = tags.regex(f"[^{_escaped([*_WHITESPACE, *special])}]")
    choices = [tags.sequence(other, tags.text(excludes))]
    for character, signs, until in special.values():
        rests = [text[1:] for text in excludes if text[0] == character]
        # So is `until`, which must not complete a marker either.
        stems = (
            [until, *(t.partition(until)[0] for t in (*excludes, *rests) if until in t)]
            if until
            else []
        )
        head = tags.text([*excludes, *rests, *signs, *filter(None, stems)])
        tail = tags.optional(tags.sequence(until, tags.text(excludes))) if until else None
        if all(rests):
            choices.append(tags.sequence(character, head, tail))
    space = tags.regex(f"[{_escaped(_WHITESPACE)}]{{0,8}}")
    return tags.sequence(space, tags.optional(tags.any_of(choices)))


def _all_of(beginnings: Sequence[Beginning]) -> Beginning:
    """Several with one character, as one."""
    character, _, until = beginnings[0]
    signs = [sign for beginning in beginnings for sign in beginning.signs]
    return Beginning(character, signs, until if all(b.until == until for b in beginnings) else None)


def _escaped(characters: Iterable[str]) -> str:
    return "".join(f"\\u{ord(char):04x}" if ord(char) <= 0xFFFF else char for char in characters)
