"""Cleans the deltas that only go on with one text. Nearly all do, so this decides a chunk's cost.

The stages read all text. But they give the same however it is cut, so where their answer is known
they read it in batches, and the client need not wait for that. It is known in two cases.

- They hold nothing, and no character of the text can begin a marker: it comes out as it is.
- They have long been silent, as in a leaked call: nothing comes out until the batch is read.
"""

import re
from collections.abc import Callable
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

_SILENT: Final = "silent"
_LONG_SILENCE: Final = 8
"""In chunks. No unfinished marker takes as many, unless they are single characters."""
_BATCH: Final = {CONTENT: 256, REASONING: 256, _SILENT: 32}
_find_possible_end: Final = re.compile(r"[<>\]}\n`]").search
_CALLS: Final = ("tool_calls", "function_call")


class PlainText:
    def __init__(self, format: Format, turn: ChatTurn, mirror: Mirror, texts: TextFields) -> None:
        self._turn, self._mirror, self._texts = turn, mirror, texts
        self._find_break = self._find_marker = _marker_finder(format)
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
        if not (
            type(text) is str
            and (len(delta) == 1 or not any(map(delta.get, self._other_fields)))
            and self.take(text)
        ):
            return self._read_now(delta)
        if not text:
            return False
        if self._field != CONTENT:
            if self._goes_to == REASONING:
                return False
            self._texts.write_reasoning(delta, "")
        elif self._goes_to == CONTENT:
            return False
        else:
            delta[CONTENT] = ""
            if self._goes_to == REASONING:
                self._texts.write_reasoning(delta, text)
        return True

    def take(self, text: str) -> bool:
        """Add to the batch, if it is known how this text will come out."""
        if not self._room or self._find_break(text) is not None:
            return False
        self._batch.append(text)
        self._room -= 1
        return True

    @property
    def latest(self) -> str:
        """The last text in the batch."""
        return self._batch[-1] if self._batch else ""

    def settle(self) -> Frame:
        """Before the turn reads anything else: the events that the client has not been given."""
        frame, self._others = self._others + self._read_batch(), []
        self._lag, self._silences = "", 0
        return frame

    def _read_batch(self, more: str = "") -> Frame:
        """What the batch and `more` give, but for the text that the client already has."""
        batch, self._room = "".join(self._batch), 0
        self._batch.clear()
        if not (text := batch + more):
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
def _marker_finder(format: Format) -> Callable[[str], object]:
    """Finds a character with which a marker may begin, in the format's prose or in any other's."""
    modes = field_table(format).modes.values()
    lasting = (m for m in modes if m.channel in (CONTENT, REASONING) and m.otherwise is None)
    starts = set("<[]\n").union(*(mode.starts for mode in lasting))
    return re.compile(f"[{re.escape(''.join(sorted(starts)))}]").search
