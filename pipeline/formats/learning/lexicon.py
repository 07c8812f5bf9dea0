"""Cuts a template's own text into markers, so that two texts are compared marker by marker."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Final

from unspool.formats.parts.markers import Spelling

_IN_ANGLES: Final = r"<[^<>\s]{1,60}>"
_SHAPES: Final = (
    r"<<[^<>\s]{1,60}>>",
    _IN_ANGLES,
    r"\[\[[^][\s]{1,60}\]\]",
    r"""\[[^][\s{}()"'<>,]{2,60}\]""",
    *(f"{a}[^{a}{b}\\s]{{1,60}}{b}" for a, b in ("⟦⟧", "⟨⟩", "〈〉", "«»", "‹›", "【】", "◁▷")),  # noqa: RUF001
    *(f"{sign}/?[\\w:.-]{{2,60}}{sign}" for sign in ("@@", "%%", "§§", "§")),
)
"""What a control token looks like, for when no tokenizer says which there are."""
_is_plain_tag = re.compile(r"</?[\w:-]+>").fullmatch
_SOME_SPACE: Final = r"\s{0,16}+"


def leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def trailing_space(text: str) -> str:
    return text[len(text.rstrip()) :]


def whole_tags(text: str) -> str:
    """`text` without the unfinished tag at its end, which two different tags may begin with."""
    return re.sub(r"<[^<>]*\Z", "", text)


def _shared(rows: list[list[str]]) -> list[str]:
    return [same[0] for same in takewhile(lambda c: len(set(c)) == 1, zip(*rows, strict=False))]


@dataclass(frozen=True)
class Lexicon:
    controls: frozenset[str]
    """The tokenizer's control tokens; empty if they are not known."""
    end_tokens: tuple[str, ...]

    @cached_property
    def marker_pattern(self) -> str:
        known = sorted({*self.controls, *self.end_tokens}, key=lambda token: (-len(token), token))
        odd = (token for token in known if not re.fullmatch(_IN_ANGLES, token))
        return "|".join([*map(re.escape, odd), *_SHAPES])

    def markers(self, text: str) -> list[str]:
        return re.findall(self.marker_pattern, text)

    def pieces(self, text: str) -> list[str]:
        """Markers, words, and single characters."""
        return re.findall(rf"{self.marker_pattern}|\w+|[\s\S]", text)

    def shared_start(self, *texts: str) -> str:
        return "".join(_shared([self.pieces(text) for text in texts]))

    def shared_end(self, *texts: str) -> str:
        return "".join(_shared([self.pieces(text)[::-1] for text in texts])[::-1])

    def spelling(
        self, text: str, *, before: str = "", after: str = "", inner: bool = False
    ) -> Spelling:
        """A marker for `text`, in which the whitespace may vary.

        Inside a call, which `inner` says, a plain XML tag is taken for ordinary text.
        """
        core = text.strip()
        tokens = tuple(dict.fromkeys(self._tokens(self.markers(core), inner)))
        # A space between two words is part of the marker, and a line break is layout.
        lines = re.split(r"\s*\n\s*", core)
        pattern = _SOME_SPACE.join(map(re.escape, lines)) if len(lines) > 1 else None
        own = None if tokens == (core,) else tokens
        return Spelling(core, before=before, after=after, tokens=own, pattern=pattern)

    def framed(self, text: str, *, inner: bool = False) -> Spelling:
        """The same, with the whitespace around it as its framing."""
        before, after = leading_space(text), trailing_space(text)
        return self.spelling(text, before=before, after=after, inner=inner)

    def _tokens(self, markers: Iterable[str], inner: bool) -> Iterable[str]:
        return (m for m in markers if m in self.controls or not (inner and _is_plain_tag(m)))
