"""Where in a passage of Markdown the next marker would stand: in code, or in mid-sentence.

Markers are rare and words are many. So words are only put on a list, and read when a marker asks.
"""

import re
from typing import Final, NamedTuple

KEPT_PIECES: Final = 256
"""How many pieces may gather before the owner should `condense` them."""
_KEPT_CHARS: Final = 2048

_fence_lines = re.compile(r"(?<![`~])(`{3,64}|~{3,64})([^`\n]{0,200})\n").finditer
_is_indent = re.compile(r"[ \t>]{0,64}(?:(?:[-*+]|[0-9]{1,9}[.)]) {1,4})?").fullmatch
_is_language = re.compile(r"[\w+#.-]{0,32}\s*").fullmatch
_paragraphs = re.compile(r"\n[ \t\r]*\n").split
_without_spans = re.compile(r"\\`|(?<!`)(`++).*?(?<!`)\1(?!`)", re.DOTALL).sub
_backticks = re.compile(r"`+").search
_ends_sentence = re.compile(r"""[.!?。！？…]["')\]*”’）]{0,4}\Z""").search
_reads_as_prose = re.compile(r"""[\n`<]|[\s"'(:：]\Z|(?: [^ ]+){3}""").search
_invites_a_word = re.compile(r"""[\s"'(\[{<*_/|=:`]|[^\x00-\x7f]""").match


class Fence(NamedTuple):
    signs: str
    """The backticks or tildes that opened it."""
    indent: int

    @property
    def closing_line(self) -> str:
        """A pattern for the line that closes it, with the line breaks on both sides."""
        return (
            rf"\n[ \t>]{{0,{self.indent + 3}}}{self.signs}{self.signs[0]}{{0,32}}[ \t\r]{{0,8}}\n"
        )


class Place(NamedTuple):
    fence: Fence | None = None
    span: str = ""
    """The backticks of a code span that is still open."""
    mid_sentence: bool = False
    indented: bool = False
    """It stands in a block of code that is marked by its indentation, or in a block quote."""
    after_space: bool = False
    """Text and then whitespace stand before it."""
    at_start: bool = False
    """Nothing but whitespace stands before it."""


class Passage:
    """The text since the channel last changed. Only its end is kept."""

    __slots__ = ("_fence", "_has_words", "_tail", "quotes_markers", "unread")

    def __init__(self) -> None:
        self.unread: list[str] = []
        self.restart()

    def restart(self) -> None:
        self.unread.clear()
        self._fence: Fence | None = None
        self._tail = ""  # the text since the last line that opened or closed a fence
        self._has_words = False
        self.quotes_markers = False
        """A marker in it was text. A passage about markers is likely to show more of them."""

    def condense(self) -> None:
        text = "".join(self.unread)
        self.unread.clear()
        self._has_words = self._has_words or bool(text.strip())
        self._fence, self._tail = _after(self._fence, self._tail, text)

    def is_blank(self) -> bool:
        return not (self._has_words or "".join(self.unread).strip())

    def is_prose(self) -> bool:
        """Whether it is more than a plain word or three, and so may go on with a quotation."""
        self.condense()
        return self.quotes_markers or _reads_as_prose(self._tail) is not None

    def place_after(self, space: str) -> Place:
        """The place of a marker that begins with `space`, its framing."""
        self.condense()
        fence, tail = _after(self._fence, self._tail, space)
        # A marker may follow a closing fence with no line break between.
        if fence is not None and _after(fence, tail, "\n")[0] is not None:
            return Place(fence)
        opening = None
        if fence is None and "`" in tail:
            opening = _backticks(_without_spans("", _paragraphs(tail)[-1]))
        line = tail.rpartition("\n")[2]
        words = line.rstrip()[-5:]
        mid_sentence = fence is None and words and _invites_a_word(line[-1])
        return Place(
            span=opening[0] if opening else "",
            mid_sentence=self.quotes_markers or bool(mid_sentence and not _ends_sentence(words)),
            indented=self._has_words and _is_set_off(_paragraphs(tail)[-1], line),
            after_space=self._has_words and not tail[-1:].strip(),
            at_start=not self._has_words,
        )


def _is_set_off(paragraph: str, line: str) -> bool:
    is_code = paragraph.startswith(("    ", "\t")) and line.startswith(("    ", "\t"))
    return (is_code and line.isspace()) or line.strip() == ">"


def _after(fence: Fence | None, tail: str, more: str) -> tuple[Fence | None, str]:
    """The open fence and the tail, once `more` has been written."""
    text, since = tail + more, 0
    if "\n" in more and ("```" in text or "~~~" in text):
        for found in _fence_lines(text, tail.rfind("\n") + 1):
            signs, info = found.groups()
            lead = text[max(found.start() - 256, 0) : found.start()].rpartition("\n")[2]
            if fence is not None:
                if not re.fullmatch(fence.closing_line, "\n" + lead + found[0]):
                    continue
                fence = None
            elif _is_indent(lead):
                fence = Fence(signs, len(lead))
            elif signs[0] == "`" and signs not in lead and _is_language(info):
                fence = Fence(signs, 0)  # not CommonMark, but models open fences at a line's end
            else:
                continue
            since = found.end()
    return fence, text[max(since, len(text) - _KEPT_CHARS) :]
