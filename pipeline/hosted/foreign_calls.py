"""Reads `content`, and recovers the calls in it that are in another family's syntax.

Text goes straight to the reader of the model's own format, as far as an opener of any format's
calls that stands in the answer, outside code. From there it is held, and each format with that
opener has a `CallTrial`, the model's own first.

    The text is                                     It goes
    calls in the model's own format                 to the model's reader
    calls in another, which fit offered tools       out, as those calls
    calls in another, which do not, or are quoted   out, as it came
    anything else                                   to the model's reader
"""

import re
from collections import deque
from collections.abc import Generator, Iterable
from functools import cached_property
from typing import Final, TypeAlias

from unspool.events import ContentDelta, Event, Finish, Frame, TokenDelta
from unspool.events.lexical import CONTENT
from unspool.formats.parts.format import Format
from unspool.formats.parts.sides import Opening
from unspool.formats.registry import all_formats
from unspool.hosted.call_trial import CallTrial
from unspool.hosted.field_reader import FieldReader
from unspool.hosted.field_syntax import call_openers, field_table
from unspool.identity_cache import once_per_object
from unspool.model.stream_setup import Setup
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.lexing.lexer import BARRIER
from unspool.stages.lexing.modes import Mode, start_mode
from unspool.stages.lexing.passage import Place
from unspool.stages.lexing.quotations import QuotingLexer
from unspool.stages.lexing.span_tracker import SpanTracker

_BRACKETS: Final = "<[]"
"""An opener must begin with one of these. So no format is looked at until one comes."""
_find_bracket = re.compile(f"[{re.escape(_BRACKETS)}]").search
_BLOCK_CHARS: Final = 256
"""Held text is cut into blocks, so that a trial reads little more than it needs."""
_MOST_PLACES: Final = 32
"""A trial may read far ahead, so their number is bounded. A row of calls counts as one place."""

_Waits: TypeAlias = Generator[None, None, None]
"""Yields whenever it needs more text."""


class ContentReader:
    """A `FieldReader` that knows every format's calls."""

    def __init__(self, setup: Setup, opening: Opening, tools: Toolbox) -> None:
        self._setup, self._tools, self._own = setup, tools, setup.model.spoken
        self._places_left = _MOST_PLACES
        self._unread: deque[str] = deque()
        self._last: TokenDelta | None = None
        self._out: Frame = []
        self._work: _Waits | None = None
        self._leaked: Format | None = None  # the format of the last foreign call
        self._begin(opening)

    @property
    def holds_only_space(self) -> bool:
        return self._work is None and self._reader.holds_only_space

    @cached_property
    def _openers(self) -> "_Openers":
        return _openers_of(*all_formats())

    def feed(self, text: str) -> Frame:
        if self._work is None and (not _find_bracket(text) or self._find_opener(text) is None):
            self._passed.append(text)
            return self._reader.feed(text)
        self._unread += (text[at : at + _BLOCK_CHARS] for at in range(0, len(text), _BLOCK_CHARS))
        return self._go_on()

    def end(self, reason: str = "stop", stop: str | None = None) -> Frame:
        self._last = TokenDelta("", (), reason, stop)
        return self._go_on() + self._reader.end(reason, stop)

    def close(self) -> None:
        if self._work is not None:
            self._work.close()
        self._reader.close()

    def _begin(self, opening: Opening) -> None:
        self._reader = FieldReader(self._setup, opening)
        # The reader may hold text back. This lexer reads the same, but only when a place is asked.
        table, limits = field_table(self._own), self._setup.limits
        self._lexer = QuotingLexer(table, start_mode(opening), limits, SpanTracker({}))
        self._passed: list[str] = []
        self._passed_size = 0

    def _go_on(self) -> Frame:
        self._work = self._work or self._read()
        try:
            next(self._work)
        except StopIteration:
            self._work = None
        out, self._out = self._out, []
        return out

    def _read(self) -> _Waits:
        while self._unread:
            text = self._unread.popleft()
            at = self._find_opener(text)
            self._pass(text[:at])
            if at is not None:
                self._unread.appendleft(text[at:])
                formats = yield from self._formats_that_open()
                if formats and (place := self._place()) is not None:
                    self._places_left -= 1
                    yield from self._read_calls(formats, place)
                else:
                    self._pass(self._take(1))

    def _find_opener(self, text: str) -> int | None:
        """The first place at which one stands, or may yet."""
        found = _find_bracket(text) if self._places_left else None
        while found:
            undecided, rule, _ = self._openers.any.decide(text, found.start())
            if undecided or rule is not None:
                return found.start()
            found = _find_bracket(text, found.end())
        return None

    def _read_calls(self, formats: list[Format], place: Place) -> _Waits:
        """Read the calls that begin here, and the whitespace between and after them."""
        space, previous = "", None
        while True:
            trial, size = yield from self._best_trial(formats)
            text = space + self._take(max(size, 1))
            if trial is None:
                return self._pass(text)
            space = yield from self._take_space()
            ends = not self._unread
            formats = yield from self._formats_that_open()
            line_goes_on = not (ends or formats or "\n" in space)
            is_quoted = place.indented or (place.mid_sentence and line_goes_on)
            if is_quoted or not trial.fits:
                self._deliver([ContentDelta(text)])
                if not formats:
                    return self._pass(space)
            else:
                self._deliver(trial.calls)
                if not formats:
                    return self._pass("" if ends else space)
                space = ""
            if previous not in (None, trial.format):
                if not self._places_left:
                    return self._pass(space)
                self._places_left -= 1
            previous = trial.format

    def _best_trial(
        self, formats: list[Format]
    ) -> Generator[None, None, tuple[CallTrial | None, int]]:
        """The foreign calls that begin here, if any, and how much text that answer is about."""
        trials: list[CallTrial] = []
        for format in sorted(formats, key=lambda f: (f is not self._own, f is not self._leaked)):
            trial = yield from self._try(format)
            if format is self._own and trial.has_calls:
                return None, trial.size
            if format is self._leaked and trial.fits:
                return trial, trial.size
            trials.append(trial)
        if sound := [trial for trial in trials if trial.is_well_formed]:
            best = max(sound, key=lambda trial: trial.merit)
            self._leaked = best.format
            return best, best.size
        return None, max((trial.size for trial in trials), default=0)

    def _try(self, format: Format) -> Generator[None, None, CallTrial]:
        trial, read = CallTrial(format, self._tools), []
        try:
            while not trial.is_over:
                if self._unread:
                    read.append(self._unread.popleft())
                    trial.feed(read[-1])
                elif self._last is not None:
                    trial.feed(self._last)
                    break
                else:
                    yield
        finally:
            trial.close()
        self._unread.extendleft(reversed(read))
        return trial

    def _formats_that_open(self) -> Generator[None, None, list[Format]]:
        """Those whose calls may begin here."""
        if not self._unread or self._unread[0][0] not in _BRACKETS:
            return []
        openers = self._openers
        while True:
            undecided, rule, _ = openers.any.decide(self._unread[0], 0)
            if undecided and len(self._unread) > 1:
                self._unread.appendleft(self._unread.popleft() + self._unread.popleft())
            elif undecided and self._last is None:
                yield
            else:
                break
        if rule is None:
            return []
        others = (format for format in openers.formats if format.calls != self._own.calls)
        return [format for format in (self._own, *others) if _may_open(format, self._unread[0])]

    def _place(self) -> Place | None:
        """Where the text so far ends, if that is in the answer, and in no fence or code span."""
        text = "".join(self._passed)
        self._passed.clear()
        self._passed_size += len(text)
        self._lexer.feed(text, [], BARRIER)
        if self._lexer.offset < self._passed_size or self._lexer.mode.channel != CONTENT:
            return None
        place = self._lexer.passage.place_after("")
        return None if place.fence or place.span else place

    def _take(self, size: int) -> str:
        taken = []
        while size and self._unread:
            text = self._unread.popleft()
            if len(text) > size:
                self._unread.appendleft(text[size:])
            taken.append(text[:size])
            size -= len(taken[-1])
        return "".join(taken)

    def _take_space(self) -> Generator[None, None, str]:
        """It waits for what follows, so after it nothing is unread only at the field's end."""
        space: list[str] = []
        while True:
            while not self._unread and self._last is None:
                yield
            if not self._unread or not self._unread[0][0].isspace():
                return "".join(space)
            space.append(self._take(1))

    def _pass(self, text: str) -> None:
        if text:
            self._passed.append(text)
            self._out += self._reader.feed(text)

    def _deliver(self, events: Iterable[Event]) -> None:
        """The model's reader first gives up what it holds, and a new one goes on afterwards."""
        self._out += (event for event in self._reader.end() if type(event) is not Finish)
        self._out += events
        self._begin("turn")


class _Openers:
    """One format for each way of writing calls, and a mode with the openers of them all."""

    def __init__(self, *formats: Format) -> None:
        self.formats: list[Format] = []
        for format in formats:
            if format.calls and all(format.calls != known.calls for known in self.formats):
                self.formats.append(format)
        rules = {r.terminal.pattern: r for f in self.formats for r in call_openers(f).rules}
        self.any = Mode("openers", CONTENT, tuple(rules.values()))


_openers_of = once_per_object(_Openers)


def _may_open(format: Format, text: str) -> bool:
    undecided, rule, _ = call_openers(format).decide(text, 0)
    return undecided or rule is not None
