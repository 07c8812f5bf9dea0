"""Call policy: validity, limits, aborts, when calls leave, and the finish reason."""

from collections.abc import Callable
from typing import Final, Literal, TypeAlias

from msgspec.structs import replace

from unspool.events import (
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    Code,
    Diagnostic,
    Finish,
    Frame,
    Marker,
    Role,
    Text,
)
from unspool.events.lexical import CALL_CHANNELS, GAP, HEADER, KEY
from unspool.events.stream import Span
from unspool.stages.calls.reader import BadCall, Reader, malformed, over_limit
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.limits import HELD_WHITESPACE, Limits
from unspool.stages.spill import Spill

CallMode: TypeAlias = Literal["incremental", "complete", "together"]
MakeReader: TypeAlias = Callable[[Toolbox, Limits], Reader]

_BAD_MARKERS: Final = frozenset({Role.MISPLACED, Role.CUT})


class _Call:
    """A call that is being read."""

    __slots__ = ("fragments", "index", "named", "raw", "reader", "size", "start")

    def __init__(self, reader: Reader, opening: Marker) -> None:
        self.reader = reader
        self.raw = [opening.text]
        self.size = len(opening.text)
        self.start = opening.span and opening.span[0]
        self.fragments: list[str] = []
        self.named = False
        self.index: int | None = None  # set once the call is announced


class CallPolicy:
    """Follows the calls of one turn."""

    def __init__(self, reader: MakeReader, tools: Toolbox, mode: CallMode, limits: Limits) -> None:
        self._make_reader, self._tools, self._mode, self._limits = reader, tools, mode, limits
        self._bounds = {
            HEADER: ("header_chars", limits.header_chars),
            KEY: ("header_chars", limits.header_chars),
            GAP: ("whitespace", HELD_WHITESPACE),
        }
        self._call: _Call | None = None
        self._channel = HEADER
        self._ceiling = 0  # the size that the call may reach in this channel
        self._failed: Spill | None = None  # takes the rest of a call that was aborted
        self._opened = self._announced = self._completed = 0
        self._held: Frame = []
        self._spans: list[Span] = []

    def text(self, event: Text) -> Frame:
        call, text = self._call, event.text
        if call is None:
            return self._text_outside_calls(event)
        size = call.size + len(text)
        if size > self._ceiling:
            return self._overflow(call, event)
        call.size = size
        call.raw.append(text)
        if fragment := call.reader.text(text, event.channel):
            call.fragments.append(fragment)
            if call.index is not None:
                return [ArgumentsDelta(call.index, fragment)]
        return []

    def marker(self, marker: Marker, out: Frame) -> None:
        opens = marker.role == Role.CALL_OPEN
        leaves = opens or marker.next_channel not in CALL_CHANNELS
        if (call := self._call) is not None:
            if not opens:
                call.raw.append(marker.text)
                call.size += len(marker.text)
            try:
                self._read_marker(call, marker, leaves, out)
            except BadCall as fault:
                self._abort(call, fault, out)
        elif self._failed is not None and not opens:
            self._failed.add(marker.text, out)
        if leaves and self._failed is not None:
            self._failed.flush(out)
            self._failed = None
        if opens:
            self._open(marker, out)

    def finish(self, finish: Finish, out: Frame) -> None:
        if self._call is not None:
            self._abort(self._call, _cut(), out)
        if self._failed is not None:
            self._failed.flush(out)
        out += self._held
        if finish.natural:
            finish = replace(finish, reason="tool_calls" if self._completed else "stop")
        if finish.spans is not None and self._spans:
            finish = replace(finish, spans=replace(finish.spans, calls=tuple(self._spans)))
        out.append(finish)

    def _open(self, marker: Marker, out: Frame) -> None:
        self._call = call = _Call(self._make_reader(self._tools, self._limits), marker)
        self._opened += 1
        self._enter(call, marker.next_channel)
        if self._tools.forbidden:
            message = 'The model made a call although tool_choice is "none".'
            self._abort(call, BadCall(Code.FORBIDDEN_CALL, message), out)
        elif self._opened > self._limits.calls:
            self._abort(call, over_limit("calls", self._limits.calls), out)

    def _read_marker(self, call: _Call, marker: Marker, leaves: bool, out: Frame) -> None:
        role, reader = marker.role, call.reader
        if role in _BAD_MARKERS:
            raise _cut() if role == Role.CUT else malformed("A marker stood inside the call.")
        if leaves and role == Role.END:
            raise _cut()
        if call.size > self._limits.call_chars:
            raise over_limit("call_chars", self._limits.call_chars)
        unclosed = leaves and role != Role.CALL_CLOSE
        if unclosed and (marker.channel == HEADER or (role == Role.CALL_OPEN and not reader.whole)):
            raise malformed("The call was never closed.")

        fragment = reader.marker(marker)
        if reader.notes:
            out += reader.notes
            reader.notes.clear()
        if not call.named and reader.name is not None:
            self._name(call, reader.name, out)
        self._write(call, fragment, out)
        if not leaves:
            if marker.next_channel != marker.channel:
                self._enter(call, marker.next_channel)
            return
        self._write(call, reader.close(), out)
        if unclosed:
            out.append(Diagnostic(Code.MISSING_MARKER, "A call lacked its closing marker."))
        if call.start is not None and marker.span is not None:
            self._spans.append((call.start, marker.span[0 if unclosed else 1]))
        self._complete(call, out)

    def _enter(self, call: _Call, channel: str) -> None:
        self._channel, self._ceiling = channel, self._limits.call_chars
        if channel in self._bounds:
            self._ceiling = min(self._ceiling, call.size + self._bounds[channel][1])

    def _text_outside_calls(self, event: Text) -> Frame:
        if self._failed is None:
            return [event]
        out: Frame = []
        self._failed.add(event.text, out)
        return out

    def _overflow(self, call: _Call, event: Text) -> Frame:
        """Abort at the very character that passes the limit, wherever the delta ends."""
        room = max(self._ceiling - call.size, 0)
        out = self.text(Text(event.text[:room], event.channel)) if room else []
        if self._ceiling == self._limits.call_chars:
            self._abort(call, over_limit("call_chars", self._ceiling), out)
        else:
            self._abort(call, over_limit(*self._bounds[self._channel]), out)
        return out + self.text(Text(event.text[room:], event.channel))

    def _name(self, call: _Call, name: str, out: Frame) -> None:
        call.named = True
        if self._tools.offered is not None and name not in self._tools.offered:
            message = "The model called a tool that was not offered."
            out.append(Diagnostic(Code.UNKNOWN_TOOL, message, name))
        if self._mode == "incremental":
            self._announce(call, name, out)

    def _announce(self, call: _Call, name: str, out: Frame) -> int:
        call.index = index = self._announced
        self._announced += 1
        out.append(CallStart(index, name, call.reader.id))
        if call.fragments:
            out.append(ArgumentsDelta(index, "".join(call.fragments)))
        return index

    def _write(self, call: _Call, fragment: str, out: Frame) -> None:
        if fragment:
            call.fragments.append(fragment)
            if call.index is not None:
                out.append(ArgumentsDelta(call.index, fragment))

    def _complete(self, call: _Call, out: Frame) -> None:
        name, index = call.reader.name, call.index
        assert name is not None  # a reader that closes has a name
        if self._mode == "together":
            out = self._held
        if index is None:
            index = self._announce(call, name, out)
        out.append(CallEnd(index, name, "".join(call.fragments), call.reader.id))
        self._completed += 1
        self._call = None

    def _abort(self, call: _Call, fault: BadCall, out: Frame) -> None:
        """Say so at once. The diagnostic follows when the call's whole text is known."""
        raw = "".join(call.raw)
        if fault.code is not Code.FORBIDDEN_CALL:
            out.append(CallAborted(call.index, call.reader.name, fault.code, raw))
        self._call, self._failed = None, Spill(fault.code, fault.message)
        self._failed.add(raw, out)


def _cut() -> BadCall:
    return BadCall(Code.CUT_CALL, "The output ended inside a call.")
