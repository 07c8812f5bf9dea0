"""Call policy: which calls stand, whatever their syntax.

The policy is in one of three states.

    between calls  --a call opens-->  reading  --its closer-->  between calls
                                      reading  --a fault-->     recovering
                                   recovering  --the call's end-->  between calls

While reading, it hands text and markers to the call's `Reader`, and what that finds to the
`Outbox`. A fault aborts the call at once, and `Recovery` takes the rest of its text.

In a list such as `[f(a=1), g()]`, a call that has been read is *paused*: it counts only when the
list closes, since `[f(a=1) for a in b]` begins the same way.
"""

from collections.abc import Collection
from typing import Final

from msgspec.structs import replace

from unspool.events import (
    ArgumentsDelta,
    Code,
    Diagnostic,
    Finish,
    Frame,
    Marker,
    Role,
    Spans,
    Text,
)
from unspool.events.lexical import CALL_CHANNELS, STRAY
from unspool.events.stream import ENGINE_REASONS, NATURAL_REASONS, Span
from unspool.stages.calls.outbox import CallMode, OpenCall, Outbox, Recovery, SectionWatch
from unspool.stages.calls.reader import (
    BadCall,
    Header,
    MakeReader,
    Spell,
    malformed,
    over_limit,
    withheld,
)
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.limits import Limits
from unspool.stages.router import SLIPS

_CLOSERS: Final = frozenset({Role.CALL_CLOSE, Role.CALL_PAUSE})
_OUT_OF_PLACE: Final = frozenset({Role.MISPLACED, Role.CUT, Role.END})


class CallPolicy:
    """Follows the calls of one turn."""

    def __init__(
        self,
        reader: MakeReader,
        tools: Toolbox,
        mode: CallMode,
        limits: Limits,
        closers: Collection[str],
    ) -> None:
        self._make_reader, self._tools, self._limits = reader, tools, limits
        self._closers = closers
        self._aborted_spans: list[Span] = []
        self._outbox, self._recovery = Outbox(mode), Recovery(self._aborted_spans)
        self._section = SectionWatch(self._aborted_spans)
        self._call: OpenCall | None = None
        self._opened = 0
        self._paused: list[tuple[OpenCall, str]] = []  # each call, with its last fragment
        self._list_holds_other_things = False

    def text(self, event: Text) -> Frame:
        call, text = self._call, event.text
        if call is None:
            return self._text_outside_calls(event)
        size = call.size + len(text)
        if size > call.ceiling:
            return self._overflow(call, event)
        call.size = size
        call.raw.append(text)
        if fragment := call.reader.text(text, event.channel):
            call.fragments.append(fragment)
            if call.index is not None:
                return [ArgumentsDelta(call.index, fragment)]
        return []

    def outlook(self, channel: str) -> tuple[int, Spell, int]:
        """What more text in `channel` will give: its call's index, and how its fragment is spelled.

        That holds until the next marker, and for as many characters as the last number says.
        """
        call = self._call
        if call is None or (spell := call.reader.spelling(channel)) is None:
            return 0, withheld, 0
        if call.index is None:
            return 0, withheld, call.ceiling - call.size
        return call.index, spell, call.ceiling - call.size

    def marker(self, marker: Marker, out: Frame) -> None:
        opens = marker.role == Role.CALL_OPEN
        leaves = opens or marker.next_channel not in CALL_CHANNELS
        if opens and self._call is not None and self._is_doubled(self._call):
            self._drop_opener(self._call, out)
        if (call := self._call) is not None:
            if not opens:
                call.raw.append(marker.text)
                call.size += len(marker.text)
            try:
                self._read_marker(call, marker, leaves, out)
            except BadCall as fault:
                self._abort(call, fault, out, None if opens else marker)
        elif self._recovery.active and not opens:
            self._recovery.marker(marker, out)
        if not leaves:
            return
        self._recovery.end(marker.span and marker.span[marker.role in _CLOSERS], out)
        if opens:
            self._open(marker, out)
        elif marker.role == Role.SECTION_OPEN and not self._tools.forbidden:
            self._section.section_opened(marker.span)
        elif marker.role == Role.SECTION_CLOSE:
            self._section.section_ended(marker.span and marker.span[1], out)
            self._end_paused(out)

    def notice(self, diagnostic: Diagnostic) -> None:
        self._section.notice(diagnostic)

    def finish(self, finish: Finish, out: Frame) -> None:
        end = finish.usage.completion_tokens if finish.usage else None
        self._section.section_ended(end, out)
        role = Role.END
        if self._stopped_at_closer(finish):
            role, finish = Role.CALL_CLOSE, replace(finish, stop=None)
        if finish.natural:
            # The model chose to stop, which says as much as its stop token would.
            channel = STRAY if self._call is None else self._call.channel
            self.marker(Marker("", role, channel, STRAY, None if end is None else (end, end)), out)
            self._end_unclosed_list(out)
        self._recovery.end(end, out)
        for call in (*(call for call, _ in self._paused), *filter(None, [self._call])):
            self._abort(call, _cut(), out)
            self._recovery.end(end, out)
        out += self._outbox.held
        if (spans := finish.spans) is not None:
            content = tuple(sorted([*spans.content, *self._recovery.content_spans]))
            calls, aborted = tuple(self._outbox.spans), tuple(self._aborted_spans)
            spans = Spans(spans.reasoning, content, calls, aborted)
        stop = (finish.stop or None) if finish.reason in ENGINE_REASONS else finish.stop
        out.append(replace(finish, stop=stop, spans=spans))

    def _stopped_at_closer(self, finish: Finish) -> bool:
        """Whether the caller's stop string is the marker with which the model ended its call."""
        if finish.reason not in NATURAL_REASONS or (finish.stop or "").strip() not in self._closers:
            return False
        return self._opened > 0 if self._call is None else self._call.reader.whole

    def _open(self, marker: Marker, out: Frame) -> None:
        reader = self._make_reader(self._tools, self._limits, marker)
        self._call = call = OpenCall(reader, marker, self._limits)
        self._section.call_opened()
        try:
            if not call.tentative:
                self._admit()
        except BadCall as fault:
            self._abort(call, fault, out)

    @staticmethod
    def _is_doubled(call: OpenCall) -> bool:
        """Whether another opening marker would follow the call's own at once."""
        return bool(call.raw[0].strip()) and not "".join(call.raw[1:]).strip()

    def _drop_opener(self, call: OpenCall, out: Frame) -> None:
        out.append(Diagnostic(*SLIPS[Role.MISPLACED], "".join(call.raw)))
        self._call, self._opened = None, self._opened - 1

    def _admit(self) -> None:
        self._opened += 1
        if self._tools.forbidden:
            raise not_allowed(self._tools)
        if self._opened > self._limits.calls:
            raise over_limit("calls", self._limits.calls)

    def _read_marker(self, call: OpenCall, marker: Marker, leaves: bool, out: Frame) -> None:
        role = marker.role
        if role in _OUT_OF_PLACE:
            if role == Role.MISPLACED:
                raise malformed("A marker stood inside the call.")
            if not call.reader.whole:
                raise _cut()
            if role == Role.CUT:
                out.append(Diagnostic(*SLIPS[role], marker.text))  # the finish reason will decide
                return
        if call.size > self._limits.call_chars:
            raise over_limit("call_chars", self._limits.call_chars)
        unclosed = leaves and role not in _CLOSERS
        if unclosed and not call.reader.whole:
            raise malformed("The call was never closed.")

        for found in call.reader.marker(marker):
            if isinstance(found, str):
                if found:
                    self._outbox.write(call, found, out)
            elif isinstance(found, Header):
                self._name(call, found, out)
            else:
                out.append(found)
        if leaves:
            self._close(call, marker, unclosed, out)
        elif marker.next_channel != marker.channel:
            call.enter(marker.next_channel)

    def _name(self, call: OpenCall, header: Header, out: Frame) -> None:
        was_tentative, call.header = call.tentative, header
        if header.slip is not None:
            out.append(header.slip)
        if was_tentative:
            self._admit()
        if not self._tools.allows(header.name):
            self._opened -= 1  # it must not use up the one call that a request may allow
            raise not_allowed(self._tools)
        # Calls never interleave, so one that follows a paused call waits for that to end.
        if not self._paused:
            self._outbox.named(call, out)

    def _close(self, call: OpenCall, marker: Marker, unclosed: bool, out: Frame) -> None:
        last_fragment = ""
        for found in list(call.reader.close()):  # a fault comes before any of it is sent
            if isinstance(found, str):
                last_fragment += found
            elif isinstance(found, Diagnostic):
                out.append(found)
        if unclosed:
            out.append(Diagnostic(Code.MISSING_MARKER, "A call lacked its closing marker."))
        call.end, self._call = marker.span and marker.span[0 if unclosed else 1], None
        if marker.role == Role.CALL_PAUSE:
            self._paused.append((call, last_fragment))
        else:
            self._outbox.complete(call, last_fragment, out)

    def _text_outside_calls(self, event: Text) -> Frame:
        if not self._recovery.active:
            return [event]
        out: Frame = []
        self._recovery.text(event.text, out)
        return out

    def _overflow(self, call: OpenCall, event: Text) -> Frame:
        """Abort at the very character that passes the limit, wherever the delta ends."""
        room = max(call.ceiling - call.size, 0)
        out = self.text(Text(event.text[:room], event.channel)) if room else []
        self._abort(call, call.over_ceiling(), out)
        return out + self.text(Text(event.text[room:], event.channel))

    def _abort(self, call: OpenCall, fault: BadCall, out: Frame, at: Marker | None = None) -> None:
        self._call = None
        if self._paused and call.header is None and fault.code is Code.MALFORMED_CALL:
            self._list_holds_other_things = True
        self._recovery.begin(call, fault, out, at)

    def _end_unclosed_list(self, out: Frame) -> None:
        if self._paused and not self._list_holds_other_things:
            out.append(Diagnostic(Code.MISSING_MARKER, "The list of calls was never closed."))
            self._end_paused(out)

    def _end_paused(self, out: Frame) -> None:
        for call, last_fragment in self._paused:
            if self._list_holds_other_things:
                self._abort(call, malformed("The list of calls held something else."), out)
                self._recovery.end(None, out)
            else:
                self._outbox.complete(call, last_fragment, out)
        self._paused, self._list_holds_other_things = [], False


def not_allowed(tools: Toolbox) -> BadCall:
    if tools.forbidden:
        return BadCall(Code.FORBIDDEN_CALL, 'The model made a call, and tool_choice is "none".')
    return BadCall(Code.UNKNOWN_TOOL, "The model called a tool that the request does not allow.")


def _cut() -> BadCall:
    return BadCall(Code.CUT_CALL, "The output ended inside a call.")
