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
    Spans,
    Text,
)
from unspool.events.lexical import CALL_CHANNELS, GAP, HEADER, KEY
from unspool.events.stream import Span
from unspool.stages.calls.open_call import OpenCall, Run
from unspool.stages.calls.reader import BadCall, Reader, malformed, over_limit
from unspool.stages.calls.recovery import HandedBack, Reported
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.limits import HELD_WHITESPACE, Limits

CallMode: TypeAlias = Literal["incremental", "complete", "together"]
MakeReader: TypeAlias = Callable[[Toolbox, Limits], Reader]

_BAD_MARKERS: Final = frozenset({Role.MISPLACED, Role.CUT, Role.END})
_SIGNS_OF_A_CALL: Final = (Code.STRAY_TEXT, Code.MISPLACED_MARKER, Code.MISSING_MARKER)
_CLOSERS: Final = frozenset({Role.CALL_CLOSE, Role.CALL_PAUSE})


class CallPolicy:
    """Follows the calls of one turn."""

    def __init__(self, reader: MakeReader, tools: Toolbox, mode: CallMode, limits: Limits) -> None:
        self._make_reader, self._tools, self._mode, self._limits = reader, tools, mode, limits
        self._bounds = {
            HEADER: ("header_chars", limits.header_chars),
            KEY: ("header_chars", limits.header_chars),
            GAP: ("whitespace", HELD_WHITESPACE),
        }
        self._call: OpenCall | None = None
        self._channel = HEADER
        self._ceiling = 0  # the size that the call may reach in this channel
        self._failed: Reported | HandedBack | None = None
        self._paused: list[tuple[OpenCall, str]] = []  # each with its last fragment
        self._opened = self._announced = self._completed = 0
        self._attempt: str | None = None  # the first oddity in a section that has no call yet
        self._nameless = False
        self._held: Frame = []
        self._call_spans: list[Span] = []
        self._content_spans: list[Span] = []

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

    def begin_run(self) -> Run | None:
        """After `text`: a run, if the text that follows needs no reading."""
        call = self._call
        if call is None or call.index is None or call.reader.flow is None:
            return None
        return Run(
            call.index, self._channel, call.reader.flow == "escaped", self._ceiling - call.size
        )

    def end_run(self, run: Run) -> None:
        if run.parts:
            self.text(Text("".join(run.parts), run.channel))  # its fragments have left already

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
                self._abort(call, fault, out, None if opens else marker)
        elif self._failed is not None and not opens:
            self._failed.marker(marker, out)
        if not leaves:
            return
        if self._failed is not None:
            self._end_failed(marker.span and marker.span[0], out)
        if opens:
            self._open(marker, out)
        elif marker.role == Role.SECTION_OPEN:
            self._attempt = ""
        elif marker.role == Role.SECTION_CLOSE:
            self._end_attempt(out)
            self._end_paused(out)

    def notice(self, diagnostic: Diagnostic) -> None:
        if self._attempt == "" and diagnostic.code in _SIGNS_OF_A_CALL:
            self._attempt = diagnostic.raw or " "

    def finish(self, finish: Finish, out: Frame) -> None:
        self._end_attempt(out)
        end = finish.usage.completion_tokens if finish.usage else None
        self._end_failed(end, out)
        for call in (*(call for call, _ in self._paused), *filter(None, [self._call])):
            self._abort(call, _cut(), out)
            self._end_failed(end, out)
        out += self._held
        if finish.natural:
            finish = replace(finish, reason="tool_calls" if self._completed else "stop")
        if finish.spans is not None:
            content = tuple(sorted([*finish.spans.content, *self._content_spans]))
            finish = replace(
                finish, spans=Spans(finish.spans.reasoning, content, tuple(self._call_spans))
            )
        out.append(finish)

    def _open(self, marker: Marker, out: Frame) -> None:
        self._call = call = OpenCall(self._make_reader(self._tools, self._limits), marker)
        call.reader.open(marker)
        self._attempt = None
        self._enter(call, marker.next_channel)
        try:
            if not call.reader.tentative:
                self._admit()
        except BadCall as fault:
            self._abort(call, fault, out)

    def _admit(self) -> None:
        self._opened += 1
        if self._tools.forbidden:
            raise BadCall(Code.FORBIDDEN_CALL, 'The model made a call, and tool_choice is "none".')
        if self._opened > self._limits.calls:
            raise over_limit("calls", self._limits.calls)

    def _read_marker(self, call: OpenCall, marker: Marker, leaves: bool, out: Frame) -> None:
        role, reader = marker.role, call.reader
        if role in _BAD_MARKERS:
            raise malformed("A marker stood inside the call.") if role == Role.MISPLACED else _cut()
        if call.size > self._limits.call_chars:
            raise over_limit("call_chars", self._limits.call_chars)
        unclosed = leaves and role not in _CLOSERS
        if unclosed and (marker.channel == HEADER or (role == Role.CALL_OPEN and not reader.whole)):
            raise malformed("The call was never closed.")

        tentative, reader.flow = reader.tentative, None
        fragment = reader.marker(marker)
        if reader.notes:
            out += reader.notes
            reader.notes.clear()
        if not call.named and reader.name is not None:
            if tentative:
                self._admit()
            self._name(call, reader.name, out)
        if fragment:
            self._write(call, fragment, out)
        if not leaves:
            if marker.next_channel != marker.channel:
                self._enter(call, marker.next_channel)
            return
        last = reader.close()
        if unclosed:
            out.append(Diagnostic(Code.MISSING_MARKER, "A call lacked its closing marker."))
        call.end, self._call = marker.span and marker.span[0 if unclosed else 1], None
        if role == Role.CALL_PAUSE:
            self._paused.append((call, last))
        else:
            self._complete(call, last, out)

    def _enter(self, call: OpenCall, channel: str) -> None:
        self._channel, ceiling = channel, self._limits.call_chars
        if (bound := self._bounds.get(channel)) and call.size + bound[1] < ceiling:
            ceiling = call.size + bound[1]
        self._ceiling = ceiling

    def _text_outside_calls(self, event: Text) -> Frame:
        if self._failed is None:
            return [event]
        out: Frame = []
        self._failed.text(event.text, out)
        return out

    def _overflow(self, call: OpenCall, event: Text) -> Frame:
        """Abort at the very character that passes the limit, wherever the delta ends."""
        room = max(self._ceiling - call.size, 0)
        out = self.text(Text(event.text[:room], event.channel)) if room else []
        if self._ceiling == self._limits.call_chars:
            self._abort(call, over_limit("call_chars", self._ceiling), out)
        else:
            self._abort(call, over_limit(*self._bounds[self._channel]), out)
        return out + self.text(Text(event.text[room:], event.channel))

    def _name(self, call: OpenCall, name: str, out: Frame) -> None:
        call.named = True
        if self._tools.offered is not None and name not in self._tools.offered:
            message = "The model called a tool that was not offered."
            out.append(Diagnostic(Code.UNKNOWN_TOOL, message, name))
        # Calls never interleave, so one that follows a paused call waits for that to end.
        if self._mode == "incremental" and not self._paused:
            self._announce(call, name, out)

    def _announce(self, call: OpenCall, name: str, out: Frame) -> int:
        call.index = index = self._announced
        self._announced += 1
        out.append(CallStart(index, name, call.reader.id))
        if call.fragments:
            out.append(ArgumentsDelta(index, "".join(call.fragments)))
        return index

    def _write(self, call: OpenCall, fragment: str, out: Frame) -> None:
        call.fragments.append(fragment)
        if call.index is not None:
            out.append(ArgumentsDelta(call.index, fragment))

    def _complete(self, call: OpenCall, last: str, out: Frame) -> None:
        self._write(call, last, out)
        name, index = call.reader.name, call.index
        assert name is not None  # a reader that closes has a name
        if self._mode == "together":
            out = self._held
        if index is None:
            index = self._announce(call, name, out)
        out.append(CallEnd(index, name, "".join(call.fragments), call.reader.id))
        self._completed += 1
        if call.start is not None and call.end is not None:
            self._call_spans.append((call.start, call.end))

    def _abort(self, call: OpenCall, fault: BadCall, out: Frame, at: Marker | None = None) -> None:
        """Say so at once. The diagnostic follows when the call's whole text is known."""
        self._call = None
        if call.reader.tentative:
            self._failed = HandedBack(call.start)
        else:
            self._failed = Reported(fault)
            no_call = call.reader.name is None and fault.code is Code.MALFORMED_CALL
            self._nameless |= no_call and bool(self._paused)
            if fault.code is not Code.FORBIDDEN_CALL:
                out.append(CallAborted(call.index, call.reader.name, fault.code, "".join(call.raw)))
        self._failed.text("".join(call.raw if at is None else call.raw[:-1]), out)
        if at is not None:
            self._failed.marker(at, out)

    def _end_paused(self, out: Frame) -> None:
        """They stand, unless their list also held something that is no call at all."""
        for call, last in self._paused:
            if self._nameless:
                self._abort(call, malformed("The list of calls held something else."), out)
                self._end_failed(None, out)
            else:
                self._complete(call, last, out)
        self._paused, self._nameless = [], False

    def _end_attempt(self, out: Frame) -> None:
        """A section with something in it, and no call, is a call that failed."""
        if self._attempt and not self._tools.forbidden:
            out.append(CallAborted(None, None, Code.MALFORMED_CALL, self._attempt.strip()))
        self._attempt = None

    def _end_failed(self, position: int | None, out: Frame) -> None:
        failed, self._failed = self._failed, None
        if failed is not None:
            failed.end(out)
        if isinstance(failed, HandedBack) and failed.start is not None and position is not None:
            self._content_spans.append((failed.start, position))


def _cut() -> BadCall:
    return BadCall(Code.CUT_CALL, "The output ended inside a call.")
