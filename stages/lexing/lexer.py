"""Cuts text into `Text` and `Marker` events by a table of modes.

The lexer is always in one mode, which lists the markers that count there. It looks for the next
character that can begin one of them, and asks the mode what stands at that place.

- A marker: the text before it leaves, then the marker, and the marker's rule picks the next mode.
- No marker: the character is text, and the search goes on.
- Too early to say, as for "</thi": the rest is held, and read again with the next delta. Markers
  are bounded in length, so this is the only rereading and time stays linear.

In a mode for JSON, a `JsonTracker` reads along, and no marker counts inside a string.

This lexer takes every marker at its word. `QuotingLexer` first asks whether it is only quoted.
"""

from collections.abc import Callable
from typing import Final

from unspool.events import Diagnostic, Frame, Marker, Role, Text
from unspool.events.lexical import CALL_CHANNELS, CONTENT, REASONING, VALUE
from unspool.stages.lexing.json_tracker import JsonTracker
from unspool.stages.lexing.modes import RESUME, Mode, Rule, Table
from unspool.stages.lexing.passage import KEPT_PIECES, Passage
from unspool.stages.lexing.span_tracker import SpanTracker
from unspool.stages.lexing.terminals import NOTHING

# What comes after the text that is being read.
MORE: Final = 0
BARRIER: Final = 1
"""More text, but no marker reaches across."""
END: Final = 2
"""Nothing, since the turn is over."""
CUT_OFF: Final = 3
"""Nothing, since a limit or a fault ended the output, perhaps inside a marker."""

_PROSE: Final = frozenset({CONTENT, REASONING})
"""The names of two channels, and of the modes in which the model writes their text."""
_MAY_QUOTE: Final = _PROSE | {VALUE}
_QUOTED_IN_VALUE: Final = Rule(NOTHING, Role.QUOTED)
_CUT: Final = Rule(NOTHING, Role.CUT)
_CALL_EDGES: Final = frozenset({Role.CALL_OPEN, Role.CALL_CLOSE, Role.CALL_PAUSE})
_JSON_FAULTS: Final = frozenset({Role.JSON_INVALID, Role.TOO_DEEP})


class Lexer:
    """Holds back only what may still become a marker."""

    __slots__ = (
        "_json",
        "_spans",
        "depth",
        "find_break",
        "held",
        "mode",
        "nesting",
        "offset",
        "passage",
        "resume",
        "table",
    )

    def __init__(
        self, table: Table, start: str, nesting: int, spans: SpanTracker, resume: str | None = None
    ) -> None:
        self.table, self.nesting, self._spans = table, nesting, spans
        self._enter(start)
        self.depth = 0
        self.resume = resume or start
        """The mode that `RESUME` leads to."""
        self.held = ""
        self.offset = 0
        """Where `held` begins, counting the text that was fed."""
        self.find_break: Callable[[str], object] | None = None
        """Text in which it finds nothing is plain, and must not be fed. None: feed it all."""
        self.passage = Passage()
        """Plain text that is not fed must be put on its `unread` list."""

    def read(self, text: str, out: Frame, then: int = MORE) -> None:
        """Add the events of `text` to `out`. `then` says what comes after it."""
        text = self.held + text
        size = len(text)
        start = pos = 0  # text[start:pos] is plain and has not been emitted
        while pos < size:
            mode, json = self.mode, self._json
            if json is not None:
                may_be_marker = text[pos] in mode.starts and not json.in_string
            else:
                may_be_marker = True
                if mode.otherwise is None:
                    found = mode.patterns.find_start(text, pos)
                    if found is None:
                        pos = size
                        break
                    pos = found.start()

            if may_be_marker:
                undecided, rule, width = mode.decide(text, pos)
                if undecided:
                    if then == MORE:
                        break
                    if then != BARRIER:
                        rule, width = _at_the_end(mode, text[pos:], rule, width, then)
                rule = rule or mode.otherwise
                if rule is not None and rule.is_text:
                    if rule.to is not None:
                        self._enter(rule.to)
                    pos += width
                    continue
                if rule is not None:
                    if start < pos:
                        out.append(Text(plain := text[start:pos], mode.channel))
                        self.passage.unread.append(plain)
                        start = pos
                    marker = text[pos : pos + width]
                    if mode.name in _MAY_QUOTE and rule is not _CUT:
                        is_quoted = self.is_quoted(rule, marker, self.offset + pos)
                        if is_quoted is None:
                            break
                        if is_quoted and marker and mode.channel == VALUE:
                            rule = _QUOTED_IN_VALUE
                        elif is_quoted:
                            pos += width or 1
                            continue
                    self._apply(rule, marker, self.offset + pos, out)
                    start = pos = pos + width
                    continue

            if json is None:
                pos += 1
                continue
            pos, role = json.advance(text, pos)
            if role is not None:
                if start < pos:
                    out.append(Text(text[start:pos], mode.channel))
                char = "" if role in _JSON_FAULTS else text[pos]
                self._apply_json(role, char, self.offset + pos, out)
                start = pos = pos + len(char)

        if start < pos:
            out.append(Text(plain := text[start:pos], self.mode.channel))
            self.passage.unread.append(plain)
            if len(self.passage.unread) >= KEPT_PIECES:
                self.passage.condense()
        self.held = text[pos:]
        self.offset += pos
        if pos < size or self.mode.otherwise is not None:
            self.find_break = None
        elif self._json is None:
            self.find_break = self.mode.patterns.find_start
        else:
            self.find_break = self._json.find_break

    feed = read
    """What callers use. `QuotingLexer` puts its own in front of `read`."""

    def expect_no_more(self, natural: bool, out: Frame) -> None:
        """Only the last `feed` is still to come. `natural` means that the model chose to stop."""

    def is_quoted(self, rule: Rule, marker: str, offset: int) -> bool | None:
        """Whether a marker is only text. At None, reading stops and the rest is held."""
        return False

    def _apply(self, rule: Rule, text: str, offset: int, out: Frame) -> None:
        channel = self.mode.channel
        if self.table.settle is not None and (settled := self.table.settle(text)):
            self.table = settled
            self._enter(self.mode.name)
        if rule.role == Role.CALL_OPEN:
            self.depth = 0
        elif rule.nests:
            self.depth += rule.nests
            if not self.depth and rule.outermost is not None:
                rule = rule.outermost
        if rule.slip is not None:
            out.append(Diagnostic(rule.code, rule.slip, text))
        if rule.to is not None:
            self.resume = rule.resume or self.resume
            self._enter(self.resume if rule.to == RESUME else rule.to)
        next_channel, span = self.mode.channel, None
        if next_channel != channel and next_channel in _MAY_QUOTE:
            self.passage.restart()
        if rule.role in _CALL_EDGES or not (
            channel in CALL_CHANNELS and next_channel in CALL_CHANNELS
        ):
            span = self._spans.measure(offset, offset + len(text), channel)
        out.append(Marker(text, rule.role, channel, next_channel, span))

    def _apply_json(self, role: str, char: str, offset: int, out: Frame) -> None:
        body, channel = self.mode.json, self.mode.channel
        assert body is not None
        if role in _JSON_FAULTS:
            self._enter(body.after_invalid)
        elif role == Role.JSON_END:
            self._enter(body.after)
        out.append(Marker(char, role, channel, self.mode.channel))
        if role == Role.JSON_END and body.then is not None:
            self._apply(body.then, "", offset + 1, out)

    def _enter(self, name: str) -> None:
        self.mode = mode = self.table.modes[name]
        body = mode.json
        self._json = None if body is None else JsonTracker(self.nesting, body.outline, mode.starts)


def _at_the_end(
    mode: Mode, rest: str, rule: Rule | None, width: int, then: int
) -> tuple[Rule | None, int]:
    """What the unfinished `rest` of the output is, given the rule that matches so far."""
    is_text = then == END and mode.channel in _PROSE  # as in "It begins with </"
    if not is_text and mode.ends_inside_marker(rest, rule):
        return _CUT, len(rest)
    inside_framing = rule is not None and rule.terminal.text.startswith(rest)
    return rule, len(rest) if inside_framing else width
