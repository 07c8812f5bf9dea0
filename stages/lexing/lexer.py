"""Cuts text into `Text` and `Marker` events by a table of modes.

The lexer is always in one mode, which lists the markers that count there. It looks for the next
character that can begin one of them, and asks the mode what stands at that place.

- A marker: the text before it leaves, then the marker, and the marker's rule picks the next mode.
- No marker: the character is text, and the search goes on.
- Too early to say, as for "</thi": the rest is held, and read again with the next delta. Markers
  are bounded in length, so this is the only rereading and time stays linear.

In a mode for JSON, a `JsonTracker` reads along, and no marker counts inside a string.
"""

from typing import Final

from unspool.events import Diagnostic, Frame, Marker, Role, Text
from unspool.events.lexical import CALL_CHANNELS
from unspool.stages.lexing.json_tracker import JsonTracker
from unspool.stages.lexing.modes import RESUME, Finder, Mode, Rule, Table
from unspool.stages.lexing.span_tracker import SpanTracker
from unspool.stages.lexing.terminals import NOTHING

# What comes after the text that is being read.
MORE: Final = 0
BARRIER: Final = 1
"""More text, but no marker reaches across."""
END: Final = 2

_CUT: Final = Rule(NOTHING, Role.CUT)
_CALL_EDGES: Final = frozenset({Role.CALL_OPEN, Role.CALL_CLOSE, Role.CALL_PAUSE})
_JSON_FAULTS: Final = frozenset({Role.JSON_INVALID, Role.TOO_DEEP})


class Lexer:
    """Holds back only what may still become a marker."""

    __slots__ = (
        "_json",
        "_may_quote",
        "_resume",
        "_spans",
        "depth",
        "find_break",
        "held",
        "mode",
        "nesting",
        "offset",
        "table",
    )

    def __init__(
        self, table: Table, start: str, nesting: int, spans: SpanTracker, may_quote: bool
    ) -> None:
        """Without `may_quote`, as under a grammar, a marker counts even between backticks."""
        self._may_quote = may_quote
        self.table, self.nesting, self._spans = table, nesting, spans
        self._enter(start)
        self._resume, self.depth = start, 0
        self.held = ""
        self.offset = 0
        """Where `held` begins, counting the text that was fed."""
        self.find_break: Finder | None = None
        """Text in which it finds nothing is plain, and need not be fed. None: feed it all."""

    def feed(self, text: str, out: Frame, then: int = MORE) -> None:
        text = self.held + text
        size = len(text)
        start = pos = 0  # text[start:pos] is plain and has not been emitted
        while pos < size:
            mode, json = self.mode, self._json
            if json is not None:
                may_be_marker = text[pos] in mode.starts and not json.in_string
            else:
                may_be_marker = True
                if mode.otherwise is None and text[pos] not in mode.starts:
                    found = mode.find_start(text, pos)
                    if found is None:
                        pos = size
                        break
                    pos = found.start()

            if may_be_marker:
                undecided, rule, width = mode.decide(text, pos)
                if undecided:
                    if then == MORE:
                        break
                    if then == END:
                        rule, width = _at_the_end(mode, text[pos:], rule, width)
                rule = rule or mode.otherwise
                if rule is not None and rule.is_text:
                    if rule.to is not None and self._may_quote:
                        self._enter(rule.to)
                    pos += width
                    continue
                if rule is not None:
                    if start < pos:
                        out.append(Text(text[start:pos], mode.channel))
                    self._apply(rule, text[pos : pos + width], self.offset + pos, out)
                    start = pos = pos + width
                    continue

            if json is None:
                pos += 1
                continue
            pos, role = json.advance(text, pos, mode.starts)
            if role is not None:
                if start < pos:
                    out.append(Text(text[start:pos], mode.channel))
                char = "" if role in _JSON_FAULTS else text[pos]
                self._apply_json(role, char, self.offset + pos, out)
                start = pos = pos + len(char)

        if start < pos:
            out.append(Text(text[start:pos], self.mode.channel))
        self.held = text[pos:]
        self.offset += pos
        if pos < size or self.mode.otherwise is not None:
            self.find_break = None
        elif self._json is None:
            self.find_break = self.mode.find_start
        else:
            self.find_break = self._json.find_break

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
            self._resume = rule.resume or self._resume
            self._enter(self._resume if rule.to == RESUME else rule.to)
        next_channel, span = self.mode.channel, None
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
        self._json = None if mode.json is None else JsonTracker(self.nesting, mode.json.outline)


def _at_the_end(mode: Mode, rest: str, rule: Rule | None, width: int) -> tuple[Rule | None, int]:
    """What the unfinished `rest` of the output is, given the rule that matches so far."""
    if mode.ends_inside_marker(rest, rule):
        return _CUT, len(rest)
    inside_framing = rule is not None and rule.terminal.text.startswith(rest)
    return rule, len(rest) if inside_framing else width
