"""Parses the text of one field of a chat, `content` or the reasoning, with the stock stages."""

from collections.abc import AsyncIterable, AsyncIterator
from functools import partial
from typing import Final

from unspool.events import Finish, Frame, Marker, Role, Text, TokenDelta
from unspool.events.lexical import CONTENT, REASONING
from unspool.formats.parts.sides import Opening
from unspool.hosted.field_syntax import field_table
from unspool.model.stock_stages import closers_of
from unspool.model.stream_setup import Setup
from unspool.requests.tools import toolbox_for
from unspool.runtime.logs import SilentLog
from unspool.runtime.push import Parser
from unspool.runtime.whole_output import start_shown
from unspool.stages import drain_calls, route_channels, scan, split_reasoning
from unspool.stages.lexing.modes import start_mode

_LONGEST_ACCIDENT: Final = 8
"""Clean text may end in this many characters of a marker by chance, as "a <t" does."""


def opening_shown(setup: Setup, content: str) -> Opening:
    """Whether the whole of a `content` begins with reasoning, which only its closing tag shows."""
    scanner = partial(scan, table=field_table(setup.model.spoken), start=start_mode("turn"))
    start = start_shown(scanner, [TokenDelta(content, (), "stop")])
    return "reasoning" if start == start_mode("reasoning") else "turn"


class FieldReader:
    """Gives each call only once it is complete, and with no id unless the model wrote one."""

    def __init__(self, setup: Setup, opening: Opening) -> None:
        format = setup.model.spoken
        table, tools = field_table(format), toolbox_for(setup.tools, setup.tool_choice)
        self._watch = _LeakWatch(table.tokens)
        self._ends_in_space = False
        closers = closers_of(table)
        stages = (
            partial(scan, table=table, start=start_mode(opening)),
            self._watch.keep_clean_text,
            split_reasoning,
            route_channels,
            partial(
                drain_calls, reader=format.reader, tools=tools, mode="complete", closers=closers
            ),
        )
        # The stream that these events go into logs their diagnostics.
        self._parser = Parser(stages, SilentLog())

    @property
    def holds_only_space(self) -> bool:
        """Whether the field could end here without cutting any markup short."""
        return self._ends_in_space and not self._watch.leaked

    def feed(self, text: str) -> Frame:
        self._ends_in_space = text[-1:].isspace()
        return self._parser.feed(text)

    def end(self, reason: str = "stop", stop: str | None = None) -> Frame:
        return self._parser.feed(TokenDelta("", (), reason, stop)) + self._parser.finish()

    def close(self) -> None:
        self._parser.close()


class _LeakWatch:
    """Notes whether the field has held any markup, and until then keeps its text as it came."""

    def __init__(self, tokens: frozenset[str]) -> None:
        self._tokens = tokens
        self.leaked = self._has_text = False

    async def keep_clean_text(self, frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
        """A stage that turns framing back into text: in a clean field, it is the model's own."""
        doubtful: Frame = []  # held back: it is framing if markup comes next, and else text
        async for frame in frames:
            out: Frame = []
            for event in frame:
                if self.leaked:
                    pass
                elif type(event) is Marker and event.text:
                    if self._may_be_text(event):
                        doubtful.append(Text(event.text, event.channel))
                        continue
                    self.leaked = True
                elif type(event) is Text or type(event) is Finish:
                    self._has_text = True
                    out += doubtful
                    doubtful.clear()
                out.append(event)
            yield out

    def _may_be_text(self, marker: Marker) -> bool:
        if marker.channel != marker.next_channel or marker.channel not in (CONTENT, REASONING):
            return False
        if marker.role == Role.CUT:
            return len(marker.text.strip()) <= _LONGEST_ACCIDENT
        if marker.role != Role.FRAMING or any(token in marker.text for token in self._tokens):
            return False
        return self._has_text or marker.text.isspace()
