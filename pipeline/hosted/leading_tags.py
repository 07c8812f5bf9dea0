"""The tags in which makers' APIs put reasoning at the start of `content`, whatever the model's."""

from collections.abc import Collection
from functools import cache
from typing import Final

from unspool.events import Frame, Role, Text
from unspool.events.lexical import CONTENT, REASONING
from unspool.stages.lexing.lexer import END, MORE
from unspool.stages.lexing.modes import Mode, Rule, Table
from unspool.stages.lexing.quotations import QuotingLexer
from unspool.stages.lexing.span_tracker import SpanTracker
from unspool.stages.lexing.terminals import NOTHING, SPACE, Terminal
from unspool.stages.limits import DEFAULT_LIMITS, HELD_WHITESPACE

TAGS: Final = frozenset({"<think>", "<thought>", "<thinking>", "<reasoning>"})
PROMPTED_TAGS: Final = frozenset({"<thinking>", "<reasoning>"})
"""Those that prompts often ask for, as a part of the answer."""

_START, _CLOSED = "start", "closed"
_NO_SENTENCE: Final = r"(?![,;:)]|\. | \p{Ll})"
"""As in "<think> is a tag"."""


class LeadingTags:
    """Splits the text of `content` into `Text`s of two channels. It holds what may be a tag."""

    def __init__(self, tags: Collection[str]) -> None:
        self._tags = tags
        self._head = ""
        self._lexer: QuotingLexer | None = None
        self.is_over = False
        """The answer has begun, and no more text need be fed."""

    @property
    def holds_only_space(self) -> bool:
        return self._head.isspace()

    def feed(self, text: str, is_last: bool = False) -> list[Text]:
        if self._lexer is None:
            text, self._head = self._head + text, ""
            words = text.lstrip()
            tags = self._tags if len(text) - len(words) <= HELD_WHITESPACE else ()
            if tag := next((tag for tag in tags if words.startswith(tag)), None):
                self._lexer = QuotingLexer(_table(tag), _START, DEFAULT_LIMITS, SpanTracker({}))
            elif not is_last and any(tag.startswith(words) for tag in tags):
                self._head = text
                return []
            else:
                self.is_over = True
                return [Text(text, CONTENT)] if text else []
        events: Frame = []
        self._lexer.feed(text, events, MORE)
        if is_last:
            self._lexer.expect_no_more(True, events)
            self._lexer.feed("", events, END)
        self.is_over = is_last or self._lexer.mode.name == CONTENT
        return [event for event in events if type(event) is Text]


@cache
def _table(tag: str) -> Table:
    closing = tag.replace("<", "</")
    opener = Terminal(tag, rf"{SPACE}{tag}{_NO_SENTENCE}\n?", "<")
    # Some APIs wrap each chunk of the reasoning in tags of its own.
    again = Terminal(tag, rf"{SPACE}{tag}", "<")
    closer = Terminal(closing, rf"\n?{closing}[\r\n]{{0,8}}+", "\n<")
    answer = Rule(NOTHING, to=CONTENT)
    modes = (
        Mode(_START, CONTENT, (Rule(opener, to=REASONING),), answer),
        Mode(REASONING, REASONING, (Rule(closer, Role.REASONING_CLOSE, _CLOSED),)),
        Mode(_CLOSED, CONTENT, (Rule(again, to=REASONING),), answer),
        Mode(CONTENT, CONTENT),
    )
    return Table({mode.name: mode for mode in modes})
