"""Cleans the deltas that only go on with one text. Nearly all do, so this decides a chunk's cost.

The stages read all text. But they give the same however it is cut, so where their answer is known
they read it in batches, and the client need not wait for that. It is known in two cases.

- They hold nothing, and no marker begins in the text: it comes out as it is.
- They have long been silent, as in a leaked call: nothing comes out until the batch is read.
"""

import re
from typing import Final

from unspool.events import ContentDelta, Frame, ReasoningDelta, TokenDelta
from unspool.events.lexical import CONTENT, REASONING
from unspool.formats.parts.format import Format
from unspool.hosted.cleaning import ChatTurn
from unspool.hosted.field_syntax import field_table
from unspool.hosted.mirror import Mirror
from unspool.http_clients.text_fields import REASONING_FIELDS, TextFields
from unspool.identity_cache import once_per_object
from unspool.requests.chat_request import Json
from unspool.stages.lexing.modes import Mode

_SILENT: Final = "silent"
_LONG_SILENCE: Final = 8
"""In chunks. No unfinished marker takes as many, unless they are single characters."""
_BATCH: Final = {CONTENT: 256, REASONING: 256, _SILENT: 32}
_find_possible_end: Final = re.compile(r"[<>\]}\n`]").search
_find_bracket: Final = re.compile(r"[<\[\]]").search
_LONGEST_SPACE: Final = 8
_CALLS: Final = ("tool_calls", "function_call")


class PlainText:
    def __init__(self, format: Format, turn: ChatTurn, mirror: Mirror, texts: TextFields) -> None:
        self._turn, self._mirror, self._texts = turn, mirror, texts
        self._modes, starts = _prose_of(format)
        self._find_break = self._find_marker = starts.search
        self.latest = ""
        """The text of the latest delta, if `take` had it."""
        self._space = ""  # it follows the batch, and the client has not been given it
        self._field = CONTENT  # of the latest text, and so of the batch
        self._other_fields: tuple[str, ...] = ()
        self._goes_to = ""  # where more of that field's text comes out, if that is known
        self._batch: list[str] = []
        self._room = 0  # in the batch
        self._lag = ""  # text that has gone in and is yet to come out
        self._silences = 0
        self._others: Frame = []  # events that are no text, and wait for `settle`

    def patch(self, delta: Json) -> bool | None:
        """Whether it changed the delta. None if that has more than one text, or calls."""
        text = delta.get(self._field)
        if type(text) is not str or (len(delta) > 1 and any(map(delta.get, self._other_fields))):
            return self._read_now(delta)
        if not text:
            return self._read_now(delta)
        self.latest = text if self.take(text) else ""
        if (out := self.latest or self._take_lines(text)) is None:
            return self._read_now(delta)
        reasoning = out if self._goes_to == REASONING else ""
        if self._field != CONTENT:
            if reasoning != text:
                self._texts.write_reasoning(delta, reasoning)
            return reasoning != text
        content = delta[CONTENT] = out if self._goes_to == CONTENT else ""
        if reasoning:
            self._texts.write_reasoning(delta, reasoning)
        return content != text

    def _take_lines(self, text: str) -> str | None:
        """Like `take`, for text with line breaks: what comes out. The last may lead to a marker."""
        text = self._space + text
        if not self._room or self._goes_to == _SILENT or _find_bracket(text):
            return None
        end, found = len(text), self._find_marker(text)
        while found and end == len(text):
            at = found.start()
            verdicts = [mode.decide(text, at) for mode in self._modes[self._goes_to]]
            # Reasoning in the content may be in a provider's tags, which no mode knows.
            may_close = self._field == CONTENT != self._goes_to and text[at:].isspace()
            if may_close or any(undecided or rule for undecided, rule, _ in verdicts):
                end = at
            found = self._find_marker(text, at + 1)
        if text[end:].strip() or len(text) - end > _LONGEST_SPACE:
            return None
        self._batch.append(text[:end])
        self._space, self._room = text[end:], self._room - 1
        return text[:end]

    def take(self, text: str) -> bool:
        """Add to the batch, if it is known how this text will come out."""
        if not self._room or self._space or self._find_break(text) is not None:
            return False
        self._batch.append(text)
        self._room -= 1
        return True

    def settle(self) -> Frame:
        """Before the turn reads anything else: the events that the client has not been given."""
        frame, self._others = self._others + self._read_batch(), []
        self._lag, self._silences = "", 0
        return frame

    def _read_batch(self, more: str = "") -> Frame:
        """What the batch and `more` give, but for the text that the client already has."""
        batch, self._room = "".join(self._batch), 0
        self._batch.clear()
        space, self._space = self._space, ""
        self._lag += space
        if not (text := batch + space + more):
            return []
        if self._field != CONTENT:
            self._mirror.note(text)
        frame: Frame = []
        self._turn.read(TokenDelta(text) if self._field == CONTENT else ReasoningDelta(text), frame)
        sent = 0 if self._goes_to == _SILENT else len(batch)
        for at, event in enumerate(frame):
            if sent and (type(event) is ContentDelta or type(event) is ReasoningDelta):
                frame[at], sent = type(event)(event.text[sent:]), max(0, sent - len(event.text))
        return frame

    def _read_now(self, delta: Json) -> bool | None:
        self.latest = ""
        reasoning, content = self._texts.read(delta)
        if bool(reasoning) == bool(content) or any(map(delta.get, _CALLS)):
            return None
        field = CONTENT if content else next(f for f in REASONING_FIELDS if delta.get(f))
        frame = [] if field == self._field else self._read_batch()
        if not self._mirror.passes(bool(reasoning), content):
            self._others += frame
            return None
        if field != self._field or not self._other_fields:
            self._field, self._lag, self._silences = field, "", 0
            self._other_fields = (*_CALLS, *(REASONING_FIELDS if content else [CONTENT]))
        new_reasoning = new_content = ""
        for event in frame + self._read_batch(reasoning or content):
            if type(event) is ContentDelta:
                new_content += event.text
            elif type(event) is ReasoningDelta:
                new_reasoning += event.text
            else:
                self._others.append(event)
        self._foresee(reasoning or content, new_reasoning, new_content)
        if new_reasoning != reasoning:
            self._texts.write_reasoning(delta, new_reasoning)
        if new_content != content:
            self._texts.write_content(delta, new_content)
        return new_content != content or new_reasoning != reasoning

    def _foresee(self, text: str, reasoning: str, content: str) -> None:
        """From what came out for `text`, tell what will for the next."""
        expected, out = self._lag + text, reasoning or content
        self._silences = 0 if out else self._silences + 1
        self._lag = expected[len(out) :] if expected.startswith(out) else ""
        if self._silences >= _LONG_SILENCE:
            self._goes_to, self._find_break, self._lag = _SILENT, _find_possible_end, ""
        elif out == expected and not (reasoning and content) and self._find_marker(text) is None:
            self._goes_to, self._find_break = REASONING if reasoning else CONTENT, self._find_marker
            if content and self._field != CONTENT:
                return  # the answer has begun in the reasoning's field, which is too rare to batch
        else:
            return
        self._room = _BATCH[self._goes_to]


@once_per_object
def _prose_of(format: Format) -> tuple[dict[str, list[Mode]], re.Pattern[str]]:
    """The modes of each channel, and the characters that may begin a marker, in any format."""
    lasting = [mode for mode in field_table(format).modes.values() if mode.otherwise is None]
    modes = {name: [m for m in lasting if m.channel == name] for name in (CONTENT, REASONING)}
    starts = set("<[]\n").union(*(mode.starts for mode in modes[CONTENT] + modes[REASONING]))
    return modes, re.compile(f"[{re.escape(''.join(sorted(starts)))}]")
