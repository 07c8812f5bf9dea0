"""The loop breaker: ends a turn that writes the same thing over and over.

A loop and data look alike at first, so the less the repeated unit is like prose, the longer it may
go on. The text is looked at in fixed places, and so the cut does not depend on the deltas.
"""

from collections.abc import AsyncIterable, AsyncIterator, Iterator
from typing import Final

import regex

from unspool.events import (
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    Code,
    Diagnostic,
    Event,
    Frame,
    Stop,
    TokenDelta,
)
from unspool.events.stream import STOPPED
from unspool.stages.holding import Holder, hold_text

_STEP: Final = 127
"""The characters from one look to the next."""
_SAMPLE: Final = 256
"""The last so many characters are sought in those before, to find the length of the unit."""
_LONGEST_UNIT: Final = 8000
# The characters that repetition must fill to be a loop, by the kind of unit.
_PROSE: Final = 1500
_CODE: Final = 8000
_DATA: Final = 36_000

_NO_WORDS: Final = regex.compile(r"(?i)\\[nrt]|\b(?:true|false|null|none|nan|nil)\b|[a-z]{30,}")
_LETTER: Final = regex.compile(r"[\p{L}\p{M}]")
_SYNTAX: Final = regex.compile(r'[|=;{}\[\]<>()_"\t]|\\t|,[^\s\\]')

_LOOP: Final = Diagnostic("repetition", "The model repeated itself, so the turn was ended.")


async def break_loops(frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
    """End a turn that repeats itself, with the reason `length` and the diagnostic `repetition`.

    It may also stand before the scanner, where it sees the text that the scanner holds back.
    """
    watch = _Watch()
    call, fragments = CallStart(0, ""), list[str]()
    async for frame in hold_text(frames, lambda _: watch):
        for at, event in enumerate(frame):
            if isinstance(event, CallStart):
                call, fragments = event, []
            elif isinstance(event, ArgumentsDelta):
                fragments.append(event.text)
            elif isinstance(event, TokenDelta) and event.text:
                if (cut := watch.find(event.text)) is not None:
                    yield [*frame[:at], TokenDelta(event.text[:cut]), _LOOP, Stop("length")]
                    return
            elif event is _LOOP:
                yield [*frame[: at + 1], *_cut(call, fragments), Stop("length")]
                return
            elif isinstance(event, CallEnd | CallAborted) and event.index is not None:
                fragments = []
        yield frame


def _cut(call: CallStart, fragments: list[str]) -> Frame:
    """Abort the open call here, so that its `raw` does not depend on how far the parser read."""
    if not fragments:
        return []
    return [CallAborted(call.index, call.name, Code.CUT_CALL, "".join(fragments), call.id, STOPPED)]


class _Watch(Holder):
    """Reads all the text of a turn as one, and delays none of it."""

    def __init__(self) -> None:
        self._recent = ""  # up to the last look
        self._since = ""

    def release(self, final: bool) -> Iterator[str | Event]:
        text = self.take(len(self.held))
        cut = self.find(text)
        yield text[:cut]
        if cut is not None:
            yield _LOOP

    def find(self, text: str) -> int | None:
        """Read on, and say where in `text` the turn should end, if it should."""
        fresh, looked = self._since + text, 0
        # A look waits for one more character, so the text that is cut is never a complete call.
        while looked + _STEP < len(fresh):
            self._recent = self._recent[-_DATA:] + fresh[looked : looked + _STEP]
            looked += _STEP
            if _ends_in_a_loop(self._recent):
                return looked - len(self._since)
        self._since = fresh[looked:]
        return None


def _ends_in_a_loop(text: str) -> bool:
    earlier = text.rfind(text[-_SAMPLE:], -_SAMPLE - _LONGEST_UNIT, -1)
    if earlier < 0:
        return False
    period = len(text) - _SAMPLE - earlier

    def fills(length: int) -> bool:
        return len(text) >= length and text[-length:-period] == text[period - length :]

    # A chorus may come several times in a row. A long paragraph need not come as often.
    repeats = min(8 * period, 4 * period + 2000)
    return fills(repeats) and fills(max(repeats, _allowance(text, period)))


def _allowance(text: str, period: int) -> int:
    sample = text[-max(period, _SAMPLE) :]
    if len(_LETTER.findall(_NO_WORDS.sub("", sample))) < len(sample) / 5:
        return _DATA
    return _CODE if len(_SYNTAX.findall(sample)) > len(sample) / 25 else _PROSE
