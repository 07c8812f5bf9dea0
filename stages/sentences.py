"""The sentence splitter: the answer, one sentence at a time, as speech needs it."""

from collections.abc import AsyncIterable, AsyncIterator, Iterator
from typing import Final

import regex

from unspool.events import ContentDelta, Frame
from unspool.stages.holding import Holder, hold_text

_ENDING: Final = regex.compile(
    r"""(?P<mark>[.!?…。！？｡।؟]++) (?P<closers>["'”’»*_\p{Pe}]*+) (?P<space>\s*+)
    | (?P<space>\n\s*+)""",
    regex.VERBOSE,
)
_FULL_WIDTH: Final = regex.compile("[。！？｡]")
_CJK: Final = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_GOES_ON: Final = ".,;:，、"
_AFTER_A_QUOTE: Final = "とっ"
"""In Japanese these join a quotation to the rest of its sentence."""

_NEAR: Final = 24
"""How many characters on either side of a full stop are looked at."""
_LAST_WORD: Final = regex.compile(r"(?r)[\w.'’]*\Z")
_NEXT_WORD: Final = regex.compile(rf"\w{{0,{_NEAR}}}")
_LIST_NUMBER: Final = regex.compile(r"(?:\A|\n|: )[\s#*>-]*(?:\d{1,3}(?:\.\d+)*|[a-z]|[IVX]+)\Z")
_LEADS_ON: Final = regex.compile(
    r"Mr|Mrs|Ms|Mx|Dr|Prof|Rev|Hon|Gen|Col|Capt|Lt|Sgt|Sen|Rep|Gov|Mt|(?i:e\.g|i\.e|vs?|cf|viz)"
)
_LEADS_A_NUMBER: Final = regex.compile(
    r"(?i)nos?|figs?|eq|vol|ch|sec|art|pp?|ca?|ext|tel|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec"
)
_MAY_END: Final = regex.compile(
    r"(?i)etc|inc|ltd|co|corp|jr|sr|al|approx|dept|est|ave|blvd|rd|ft|lbs?|oz|min|hrs?|[ap]\.m"
)
_INITIALS: Final = regex.compile(r"(?:\p{L}{1,2}\.)+\p{L}|\p{Lu}|St")
_OPENS_A_SENTENCE: Final = regex.compile(
    r"The|This|That|These|Those|There|Then|It|He|She|We|They|You|I|But|And|So|If|In|However"
    r"|What|When|Why|How|Now|My|Our|His|Her|Its|Their"
)


async def split_sentences(frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
    """Give the answer as one `ContentDelta` for each sentence, with the whitespace after it."""
    async for frame in hold_text(
        frames, lambda delta: _Sentences() if isinstance(delta, ContentDelta) else None
    ):
        yield frame


class _Sentences(Holder):
    _read = 0
    """No sentence ends in so much of the held text."""

    def release(self, final: bool) -> Iterator[str]:
        text, start, read = self.held, 0, len(self.held)
        for ending in _ENDING.finditer(text, self._read):
            ends = _ends_a_sentence(text, start, ending, final)
            if ends is None:
                read = ending.start()
                break
            if ends:
                yield text[start : ending.end()]
                start = ending.end()
        self.take(start)
        self._read = 0 if final else read - start


def _ends_a_sentence(text: str, start: int, ending: regex.Match[str], final: bool) -> bool | None:
    """Whether the sentence from `start` is over after `ending`. None if it is too early to say."""
    if ending.end() == len(text):
        return None
    mark, closers, space = ending["mark"], ending["closers"], ending["space"]
    following = text[ending.end()]
    before = text[max(start, ending.start() - _NEAR) : ending.start()]
    if not mark:  # a line break, which ends a heading or an item, but not wrapped prose
        return bool(before.strip()) and (space.count("\n") > 1 or not following.islower())
    if "\n" in space:
        return True
    if following in _GOES_ON or (closers and following in _AFTER_A_QUOTE):
        return False
    if _FULL_WIDTH.search(mark):
        return True
    if not space:  # as in 3.50, or a URL
        return mark[-1] in "!?" and bool(_CJK.match(following))
    if closers or mark.endswith(("..", "…")) or before[-1:] in ("", " "):
        return bool(before.strip()) and not following.islower()
    return mark != "." or _is_full_stop(before, text, ending.end(), final)


def _is_full_stop(before: str, text: str, after: int, final: bool) -> bool | None:
    """Whether a dot and a space end a sentence, and not just an abbreviation or a list's number."""
    word, following = _LAST_WORD.findall(before)[0], text[after]
    if _LEADS_ON.fullmatch(word) or _LIST_NUMBER.search(before):
        return False
    if _LEADS_A_NUMBER.fullmatch(word):
        return not (following.isdigit() or following.islower())
    if _MAY_END.fullmatch(word):
        return following.isupper()
    if _INITIALS.fullmatch(word):
        next_word = _NEXT_WORD.findall(text[after : after + _NEAR])[0]
        if after + len(next_word) == len(text) and not final:
            return None
        return bool(_OPENS_A_SENTENCE.fullmatch(next_word))
    return True
