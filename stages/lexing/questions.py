"""Questions about the text after a doubtful marker. Each reads on until it can answer.

The answer yes is a sign that the marker was only quoted. `quotations.py` says when each is asked.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Final, NamedTuple

import regex

from unspool.events import Frame, Marker, Role, Text
from unspool.events.lexical import (
    CALL_CHANNELS,
    GAP,
    HEADER,
    JSON,
    JSON_ROLES,
    KEY,
    REASONING,
    STRAY,
)
from unspool.stages.lexing.lexer import END, Lexer
from unspool.stages.lexing.modes import compiled
from unspool.stages.lexing.passage import Place

_LONGEST_SIGN: Final = 128
_LONGEST_LABEL: Final = 256
_sentence_goes_on = regex.compile(
    r"""[,.;:)\]"'*”’]{1,4}\s|[，。、；：）”]| [\p{Ll}\p{Lo}]"""
).match
_prose_in_label = regex.compile(r" \p{L}+[,.;:]?\s|[，。、；：]|[,.;]\s").search
_ends_noise = regex.compile(r"\w[,.;:!?]\s|\w\n|[，。、；：]").search
_opens_object = regex.compile(r"""\{\s*["'}]""").search
_ARGUMENTS: Final = CALL_CHANNELS - {HEADER, JSON, GAP}
_OPENERS: Final = frozenset({Role.CALL_OPEN, Role.SECTION_OPEN})


class Answer(NamedTuple):
    yes: bool
    reach: int = 0
    """It also holds for other markers that begin within this many characters of the first."""


class Question(ABC):
    @abstractmethod
    def read(self, text: str, then: int) -> Answer | None:
        """Take the next piece, as `Lexer.feed` does. The first piece begins with the marker."""

    @abstractmethod
    def end(self, natural: bool) -> Answer:
        """No more text will come. `natural` means that the model chose to stop."""


class _Search:
    """Looks for a short pattern in text that comes in pieces, from the offset `start` on."""

    def __init__(self, pattern: str, start: int = 0) -> None:
        self._tail = ""
        self.size = 0
        self.look_for(pattern, start)

    def look_for(self, pattern: str, start: int) -> None:
        self._search, self._start = compiled(pattern).search, start

    def find(self, text: str) -> "tuple[int, regex.Match[str]] | None":
        """The offset of the next match that `text` completes, and that match."""
        window = self._tail + text
        offset, self.size = self.size - len(self._tail), self.size + len(text)
        if (found := self._search(window, max(self._start - offset, 0))) is not None:
            self._tail, self._start = window, offset + found.end()
            return offset + found.start(), found
        # One more character is kept, for a pattern that looks behind.
        self._tail = window[-_LONGEST_SIGN - 1 :]
        self._start = max(self._start, self.size - _LONGEST_SIGN)
        return None


class SpanCloses(Question):
    """Do the same backticks come again in this paragraph?"""

    def __init__(self, backticks: str) -> None:
        again = f"(?<!`)`{{{len(backticks)}}}"
        # Backticks that plainly open a span show that the earlier ones were stray.
        opens = rf"""(?<=\s){again}[^\s`.,;:)]|(?<=["'(=]){again}\w"""
        self._signs = _Search(rf"\n[ \t\r]{{0,64}}\n|{opens}|(?P<closes>{again}[^`])")

    def read(self, text: str, then: int) -> Answer | None:
        found = self._signs.find(text)
        return found and Answer(found[1]["closes"] is not None, found[0])

    def end(self, natural: bool) -> Answer:
        return self.read("\n\n", END) or Answer(False)


class SpanPlainlyCloses(SpanCloses):
    """Do they come again where no span could open: right after its text, and before a break?"""

    def __init__(self, backticks: str) -> None:
        again = rf"""(?<!`)`{{{len(backticks)}}}(?!`)[.,;:!?)*"']{{0,4}}+"""
        closes = rf"(?<![\s，。、；：（]){again}[^!-~]"  # noqa: RUF001
        self._signs = _Search(rf"(?s)(?P<closes>{closes})|{again}.")


class SentenceGoesOn(Question):
    """Does punctuation, or a word in lower case, come next?"""

    def __init__(self, width: int) -> None:
        self._width, self._text = width, ""

    def read(self, text: str, then: int) -> Answer | None:
        self._text += text
        if len(self._text) <= self._width:
            return None
        found = _sentence_goes_on(self._text, self._width, partial=True)
        return None if found and found.partial else Answer(found is not None)

    def end(self, natural: bool) -> Answer:
        return self.read("\n", END) or Answer(False)


class SignsFollow(Question):
    """Do these patterns all come after the marker, in this order?"""

    def __init__(self, width: int, patterns: Sequence[str]) -> None:
        self._sign, self._later = _Search(patterns[0], width), list(patterns[1:])

    def read(self, text: str, then: int) -> Answer | None:
        while (found := self._sign.find(text)) is not None:
            if not self._later:
                return Answer(True, found[0])
            self._sign.look_for(self._later.pop(0), found[0])
            text = ""
        return None

    def end(self, natural: bool) -> Answer:
        return Answer(False, self._sign.size)


class ProseFollows(Question):
    """If the marker counts, does anything but calls follow it?

    `lexer` is a spare one, which takes the marker to count. `closing` is a pattern for the end of
    what the marker stands in, a fence or the reasoning; in there, only a natural end shows that no
    prose follows. With no `closing`, the beginning of a call's arguments shows it.
    """

    def __init__(self, lexer: Lexer, place: Place, closing: str | None) -> None:
        self._lexer, self._place = lexer, place
        self._in_reasoning = lexer.mode.channel == REASONING
        self._closing = None if closing is None else _Search(closing)
        self._closed_at: int | None = None
        self._offset = self._last_marker_end = self._markers = 0
        self._label = ""  # the text since the last marker, until arguments begin
        self._has_opener = self._has_name = self._has_arguments = self._has_ended = False

    def read(self, text: str, then: int) -> Answer | None:
        events: Frame = []
        self._lexer.read(text, events, then)
        for event in events:
            if not isinstance(event, Text | Marker):
                continue
            is_structure = isinstance(event, Marker) and event.role not in JSON_ROLES
            if isinstance(event, Marker) and is_structure:
                is_prose = self._weigh_marker(event)
            else:
                is_prose = self._weigh_text(event.text, event.channel)
            if is_prose is not None:
                return Answer(is_prose, self._last_marker_end)
            if answer := self._watch_closing(event):
                return answer
            if self._has_arguments and self._closing is None:
                return Answer(False, self._last_marker_end)
            self._offset += len(event.text)
            if is_structure:
                self._last_marker_end = self._offset
        return None

    def end(self, natural: bool) -> Answer:
        if answer := self.read("", END):
            return answer
        if self._closed_at is not None and self._lexer.mode.channel in CALL_CHANNELS:
            return Answer(True, self._closed_at)
        if not self._has_opener or self._place.at_start:
            is_meant = True
        elif natural or self._has_ended:
            is_meant = self._has_arguments or self._has_name
        else:
            is_meant = self._closing is None  # a call that was cut short
        return Answer(not is_meant, self._offset)

    def _weigh_marker(self, marker: Marker) -> bool | None:
        """Whether prose follows, if this marker shows it."""
        role, label, self._label = marker.role, self._label.strip(), ""
        self._markers += bool(marker.text)
        if not self._has_opener:
            if self._markers > 1 and role not in _OPENERS and self._closing is None:
                return False  # markers in a row are no sentence
        elif not self._has_arguments:
            if marker.channel == STRAY:
                breaks_off = role != Role.CALL_OPEN
            else:
                breaks_off = role in (Role.MISPLACED, Role.CALL_OPEN)
            if role == Role.JSON_INVALID or (label and breaks_off):
                return True
            self._has_name |= marker.channel == HEADER and any(map(str.isalnum, label))
        self._has_opener |= role in _OPENERS
        self._has_ended |= role == Role.END
        self._has_arguments |= marker.next_channel in _ARGUMENTS
        return None

    def _weigh_text(self, text: str, channel: str) -> bool | None:
        """Whether prose follows, if this text shows it."""
        # A word or two may stray between a section's marker and its first call.
        may_be_noise = channel == STRAY and self._has_opener and not self._place.mid_sentence
        if channel not in CALL_CHANNELS and (self._has_arguments or not may_be_noise):
            if text.isspace():
                return None
            # Markers in a row that open no call lead from the reasoning to the answer.
            is_answer = self._in_reasoning and self._markers > 1 and not self._has_opener
            return channel == STRAY or not is_answer
        if self._has_arguments:
            return None
        self._label += text
        opens = None if may_be_noise else _opens_object(self._label, endpos=_LONGEST_LABEL)
        label = self._label[: opens.start() if opens else _LONGEST_LABEL]
        self._has_arguments = opens is not None
        find_prose = _ends_noise if may_be_noise else _prose_in_label
        return True if len(label) == _LONGEST_LABEL or find_prose(label) else None

    def _watch_closing(self, event: Text | Marker) -> Answer | None:
        if self._closing is None:
            return None
        role = event.role if isinstance(event, Marker) else None
        found = self._closing.find(event.text)
        is_new = found is not None and self._closed_at is None and role != Role.CALL_CLOSE
        if found is not None and is_new:
            self._closed_at = found[0]
        if self._closed_at is None:
            return None
        if event.channel == JSON and role not in (Role.JSON_INVALID, Role.CONTROL_CHARACTER):
            if role == Role.JSON_END:
                self._closed_at = None  # it stood in a string of valid JSON
            return None
        # Reasoning that closes right after its calls, and then says nothing, meant them.
        if event.channel not in CALL_CHANNELS and (
            is_new or role == Role.END or not event.text.strip()
        ):
            return None
        return Answer(True, self._closed_at)


class ValueGoesOn(Question):
    """If a raw value and its call end here, does one of the value's `closers` come again?

    `lexer` is a spare one, which takes the marker to count.
    """

    def __init__(self, lexer: Lexer, closers: Sequence[str]) -> None:
        self._lexer = lexer
        any_closer = "|".join(map(re.escape, filter(None, closers))) or "(?!)"
        # With its framing; but not where it begins a code span in the answer.
        self._closer = _Search(rf"(?<!\s| `)\s{{0,64}}(?:{any_closer})")
        self._has_prose = False

    def read(self, text: str, then: int) -> Answer | None:
        events: Frame = []
        self._lexer.read(text, events, then)
        for event in events:
            if not isinstance(event, Text | Marker):
                continue
            is_loose = isinstance(event, Text) or event.role == Role.MISPLACED
            is_loose = is_loose and event.channel not in CALL_CHANNELS
            found = self._closer.find(event.text)
            self._has_prose |= is_loose and bool(event.text.strip()) and type(event) is Text
            if found and is_loose:
                return Answer(True, found[0])
            if isinstance(event, Marker) and not self._has_prose and _begins_more(event):
                return Answer(False)  # another argument or call follows at once
        return None

    def end(self, natural: bool) -> Answer:
        return self.read("", END) or Answer(self._has_prose and not natural, self._closer.size)


def _begins_more(marker: Marker) -> bool:
    return marker.role == Role.CALL_OPEN or marker.next_channel == KEY
