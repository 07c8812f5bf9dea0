"""Tries whether some text begins with calls in one format, and finds where they end."""

import json
import re
from collections.abc import AsyncIterable, AsyncIterator
from functools import partial
from typing import Any, Final

from unspool.events import (
    CallAborted,
    CallEnd,
    Code,
    Diagnostic,
    Finish,
    Frame,
    Marker,
    Role,
    Text,
    TokenDelta,
)
from unspool.events.lexical import CALL_CHANNELS, CONTENT, GAP, HEADER, REASONING
from unspool.formats.parts.format import Format
from unspool.hosted.field_syntax import field_table
from unspool.model.stock_stages import closers_of
from unspool.runtime.logs import SilentLog
from unspool.runtime.push import Parser
from unspool.stages import drain_calls, scan
from unspool.stages.calls.shapes import json_type
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.lexing.modes import start_mode

_LONGEST_HEADER: Final = 256
_is_name = re.compile(r"[\w.:/-]+").fullmatch


class CallTrial:
    """It reads calls to any tool, so that a call which does not fit is still known for one."""

    def __init__(self, format: Format, tools: Toolbox) -> None:
        self.format, self._tools = format, tools
        self.calls: list[CallEnd] = []
        self.size = 0
        """How many characters the calls take up."""
        self.is_over = False
        self._is_broken = self._has_loose_text = False
        self._slips = 0
        table = field_table(format)
        drain = partial(drain_calls, reader=format.reader, closers=closers_of(table))
        stages = (
            partial(scan, table=table, start=start_mode("turn")),
            self._until_prose,
            partial(drain, tools=Toolbox(tools.schemas), mode="complete"),
        )
        self._parser = Parser(stages, SilentLog())

    @property
    def has_calls(self) -> bool:
        names_are_sound = all(_is_name(call.name) for call in self.calls)
        return bool(self.calls) and names_are_sound and not self._is_broken

    @property
    def is_well_formed(self) -> bool:
        """Whether the calls account for all of the text, though a marker may be missing."""
        return self.has_calls and not self._has_loose_text

    @property
    def fits(self) -> bool:
        return self.is_well_formed and all(_fits(call, self._tools) for call in self.calls)

    @property
    def merit(self) -> tuple[int, bool, int, int]:
        """Of two readings, the better takes in more, fits, and leaves less framing in values."""
        return self.size, self.fits, -self._slips, -sum(len(c.arguments) for c in self.calls)

    def feed(self, delta: str | TokenDelta) -> None:
        for event in self._parser.feed(delta):
            if type(event) is CallEnd:
                self.calls.append(event)
            elif type(event) is CallAborted:
                self._is_broken = True
            elif type(event) is Diagnostic:
                self._slips += 1
                self._has_loose_text |= event.code != Code.MISSING_MARKER
        if self.is_over:
            self.close()

    def close(self) -> None:
        self._parser.close()

    async def _until_prose(self, frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
        """A stage that ends the output where the calls end, or where they prove to be none."""
        offset, text_end, has_begun = 0, 0, False
        async for frame in frames:
            out: Frame = []
            for event in frame:
                if self.is_over:
                    break
                if type(event) is Text:
                    offset += len(event.text)
                    if _is_prose(event, offset - self.size):
                        self._has_loose_text |= event.channel in CALL_CHANNELS
                        event = Finish("stop")
                    elif event.channel in CALL_CHANNELS and not event.text.isspace():
                        text_end = offset - len(event.text) + len(event.text.rstrip())
                elif type(event) is Finish:
                    self.size = max(self.size, text_end)
                elif type(event) is Marker:
                    opens = event.role in (Role.CALL_OPEN, Role.SECTION_OPEN)
                    opens_more = opens and has_begun and event.channel == CONTENT
                    has_begun |= opens
                    if opens_more or event.next_channel == REASONING:
                        event = Finish("stop")
                    else:
                        if event.text.strip():
                            self.size = offset + len(event.text.rstrip())
                        offset += len(event.text)
                self.is_over = type(event) is Finish
                out.append(event)
            yield out


def _is_prose(text: Text, since_marker: int) -> bool:
    if text.channel == HEADER:
        return since_marker > _LONGEST_HEADER
    return (text.channel == GAP or text.channel not in CALL_CHANNELS) and not text.text.isspace()


def _fits(call: CallEnd, tools: Toolbox) -> bool:
    """Whether the tool is offered, and the arguments have its keys and their types."""
    try:
        arguments: dict[str, Any] = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return False
    schema = tools.schemas.get(call.name)
    if not tools.allows(call.name) or call.name not in tools.schemas:
        return False
    is_open = isinstance(schema, dict) and (
        schema.get("additionalProperties", False) is not False
        or "patternProperties" in schema
        or not (tools.keys(call.name) or schema.keys() & {"properties", "additionalProperties"})
    )
    required = tools.required(call.name)
    return all(key in arguments for key in required) and all(
        (is_open or key in tools.keys(call.name))
        and ((value is None and key not in required) or _has_type(value, tools, call.name, key))
        for key, value in arguments.items()
    )


def _has_type(value: Any, tools: Toolbox, name: str, key: str) -> bool:
    kinds, kind = tools.kinds(name, key), json_type(value)
    if kind == "string" and kinds.only_words:
        return bool(value in kinds.words)
    accepted = {kind, "any", "number"} if kind == "integer" else {kind, "any"}
    return not kinds.types or not accepted.isdisjoint(kinds.types)
