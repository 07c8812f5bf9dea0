"""Tells a marker that the model quotes from one that it means.

Models quote with the real tokens, so only the text around a marker can tell. Where the text before
it raises a doubt, the marker and all that follows are held, and a `Question` reads on until the
turn shows what it was. Then the lexer goes on from the marker, as text or as structure.

    The marker stands         It is text if
    in an open code span      the span closes; as for a fence, if its end could open a span
    in a code fence           the fence closes, or anything but calls follows
    in reasoning, as a call   the reasoning goes on
    in mid-sentence           no call follows
    at a raw value's end      prose follows the call, and the value is closed again

An answer also settles that question for every other marker in the text that it read. So each kind
of question reads a character once, and time stays linear.
"""

from collections import deque
from collections.abc import Generator
from typing import Final, TypeAlias

from unspool.events import Frame, Role
from unspool.events.lexical import CONTENT, GAP, KEY, REASONING, VALUE
from unspool.stages.lexing.lexer import MORE, Lexer
from unspool.stages.lexing.modes import Rule, Table
from unspool.stages.lexing.passage import Place
from unspool.stages.lexing.questions import (
    Answer,
    ProseFollows,
    Question,
    SentenceGoesOn,
    SignsFollow,
    SpanCloses,
    SpanPlainlyCloses,
    ValueGoesOn,
)
from unspool.stages.lexing.span_tracker import SpanTracker
from unspool.stages.limits import Limits

_BLOCK_CHARS: Final = 256
"""Held text is cut into blocks, so that a question reads little more than it needs."""

_Piece: TypeAlias = tuple[str, int]
"""The arguments of one `feed`: text, and what comes after it."""
_Inquiry: TypeAlias = Generator[Question, bool, bool]
"""Yields questions, is sent their answers, and returns whether the marker is text."""


class QuotingLexer(Lexer):
    """A lexer that doubts. While it does, `offset` stays at the marker, and nothing is emitted."""

    __slots__ = (
        "_answers",
        "_asked",
        "_inquiry",
        "_limit",
        "_natural",
        "_question",
        "_room",
        "_unasked",
        "_verdict",
    )

    def __init__(self, table: Table, start: str, limits: Limits, spans: SpanTracker) -> None:
        super().__init__(table, start, limits.nesting, spans)
        self._limit = self._room = limits.call_chars
        self._inquiry: _Inquiry
        self._question: Question | None = None
        # The held text, which the open question has read and has yet to read.
        self._asked: list[_Piece] = []
        self._unasked: deque[_Piece] | None = None
        self._verdict: bool | None = None  # on the marker at which the lexer will go on
        self._answers: dict[type[Question], tuple[bool, int]] = {}  # the last, and its end
        self._natural: bool | None = None

    def feed(self, text: str, out: Frame, then: int = MORE) -> None:
        if self._question is None:
            self.read(text, out, then)
            if self._question is None:
                return
            text, self.held = self.held, ""
        if self._unasked is None:
            self._unasked = deque()
        self._unasked += _blocks(text, then)
        self._catch_up(self._unasked, out)

    def expect_no_more(self, natural: bool, out: Frame) -> None:
        self._natural = natural
        if self._question is not None:
            self.feed("", out)

    def is_quoted(self, rule: Rule, marker: str, offset: int) -> bool | None:
        verdict, self._verdict = self._verdict, None
        if verdict is None:
            if self.mode.channel == VALUE:
                if not (self._leaves_value(rule) and self.passage.is_prose()):
                    return False
                self._inquiry = self._inquire_in_value()
            elif marker.isspace() and rule.to is None:
                return False
            else:
                place = self.passage.place_after(marker[: len(marker) - len(marker.lstrip())])
                self._inquiry = self._inquire(rule, len(marker.rstrip()), place)
            verdict = self._go_on(None, offset)
        self.passage.quotes_markers |= bool(verdict)
        return verdict

    def _inquire(self, rule: Rule, width: int, place: Place) -> _Inquiry:
        fence = [place.fence.closing_line] if place.fence else []
        if place.span and (yield SpanCloses(place.span)):
            if (yield SpanPlainlyCloses(place.span)):
                return True
            # A stray backtick may have paired with one in the answer or in a call's arguments.
            fence = [place.span]
        in_reasoning = self.mode.channel == REASONING
        closers = [r.terminal.pattern for r in self.mode.rules if r.role == Role.REASONING_CLOSE]
        target = self.table.modes.get(rule.to or "")

        if rule.role == Role.MISPLACED or (target is not None and target.channel == REASONING):
            # Nothing later could show that these were meant.
            if fence or place.indented or place.mid_sentence:
                return True
            return place.after_space and (yield SentenceGoesOn(width))

        if in_reasoning and (rule.role == Role.REASONING_CLOSE or rule.to == CONTENT):
            # To mistake this one for text would lose the answer, so it must come again.
            if fence or (place.mid_sentence and (yield SentenceGoesOn(width))):
                return (yield SignsFollow(width, [*fence, "|".join(closers) or "(?!)"]))
            return False

        fence = fence or ["(?!)"] * place.indented  # such a block has no closing line
        is_draft = in_reasoning and rule.role != Role.END
        closing = "|".join(closers if is_draft else fence) or None
        is_doubtful = bool(closing) or place.mid_sentence
        if not is_doubtful and rule.role != Role.END:
            is_doubtful = yield SentenceGoesOn(width)  # as in "<tool_call> opens a call"
        if not is_doubtful:
            return False
        return (yield ProseFollows(self._spare_lexer(), place, closing))

    def _inquire_in_value(self) -> _Inquiry:
        rules = (rule for rule in self.mode.rules if rule.role == Role.FRAMING and rule.to == GAP)
        return (yield ValueGoesOn(self._spare_lexer(), [r.terminal.text.strip() for r in rules]))

    def _leaves_value(self, rule: Rule) -> bool:
        target = self.table.modes.get(rule.to or "")
        return rule.to is not None and (target is None or target.channel not in (VALUE, KEY))

    def _spare_lexer(self) -> Lexer:
        return Lexer(self.table, self.mode.name, self.nesting, SpanTracker({}), self.resume)

    def _go_on(self, yes: bool | None, offset: int) -> bool | None:
        """Take the inquiry to its next open question, or return its verdict."""
        try:
            question = next(self._inquiry) if yes is None else self._inquiry.send(yes)
            while (known := self._answers.get(type(question))) and offset < known[1]:
                question = self._inquiry.send(known[0])
        except StopIteration as done:
            self._question = None
            return bool(done.value)
        self._question, self._room = question, self._limit
        return None

    def _catch_up(self, unasked: deque[_Piece], out: Frame) -> None:
        while unasked or self._question is not None:
            if (question := self._question) is None:
                text, then = unasked.popleft()
                self.read(text, out, then)
                if self._question is not None:
                    unasked.appendleft((self.held, then))
                    self.held = ""
            elif (answer := self._ask(question, unasked)) is None:
                return
            else:
                self._answers[type(question)] = answer.yes, self.offset + answer.reach
                unasked.extendleft(reversed(self._asked))
                self._asked.clear()
                self._verdict = self._go_on(answer.yes, self.offset)

    def _ask(self, question: Question, unasked: deque[_Piece]) -> Answer | None:
        while unasked:
            text, then = piece = unasked.popleft()
            self._asked.append(piece)
            if len(text) > self._room:
                return question.read(text[: self._room], MORE) or question.end(natural=False)
            self._room -= len(text)
            if (answer := question.read(text, then)) is not None:
                return answer
        return None if self._natural is None else question.end(self._natural)


def _blocks(text: str, then: int) -> list[_Piece]:
    last = max(len(text) - 1, 0) // _BLOCK_CHARS * _BLOCK_CHARS
    whole = [(text[at : at + _BLOCK_CHARS], MORE) for at in range(0, last, _BLOCK_CHARS)]
    return [*whole, (text[last:], then)]
