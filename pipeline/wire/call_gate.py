"""Decides when a call reaches the client, the same way for every protocol.

Clients repair cut JSON and run the result, and no protocol can take a call back. So the client
hears of a call only at its `CallEnd`, and never of one that was aborted.
"""

from unspool.events import (
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    ContentDelta,
    Finish,
    Frame,
    Usage,
)
from unspool.wire.offer import Callees
from unspool.wire.outcomes import TurnFailed, outcome, refusal_notice


class CallGate:
    """Stands between the frames of one choice and their encoding.

    Each call that passes is a `CallStart`, at least one `ArgumentsDelta` and a `CallEnd`. Calls are
    numbered anew, because clients allow no gap.

    With `stream_calls`, a function's call passes as it is written, and the turn fails if that call
    does not end. A custom tool's call is still held, since its raw input is known only then.
    """

    def __init__(self, callees: Callees, stream_calls: bool) -> None:
        self._callees, self._stream_calls = callees, stream_calls
        self._open: CallStart | None = None  # a call that the client has seen the start of
        self._has_arguments = self._has_text = False
        self._completed = 0
        self._aborted: list[CallAborted] = []
        self.finish: Finish | None = None
        self.usage: Usage | None = None
        self.failure: TurnFailed | None = None
        """Once this is set, the response must end in it."""

    def admit(self, frame: Frame) -> Frame:
        """The events that may be sent now, up to any `failure`."""
        out: Frame = []
        try:
            for event in frame:
                if isinstance(event, CallStart | ArgumentsDelta | CallEnd | CallAborted):
                    self._admit_call(event, out)
                    continue
                if type(event) is ContentDelta:
                    self._has_text = True
                elif isinstance(event, Finish):
                    self.finish, self.usage = event, event.usage
                    self._refuse_open_call("it has no end")
                    if notice := refusal_notice(self._completed, self._aborted, self._has_text):
                        out.append(ContentDelta(notice))
                elif isinstance(event, Usage):
                    self.usage = event
                out.append(event)
        except TurnFailed as failure:
            self.failure = failure
        return out

    def outcome(self) -> str:
        """The turn's finish reason. May raise `TurnFailed`."""
        reason, stop = (self.finish.reason, self.finish.stop) if self.finish else (None, None)
        return outcome(reason, self._completed, self._aborted, stop)

    def _admit_call(
        self, event: CallStart | ArgumentsDelta | CallEnd | CallAborted, out: Frame
    ) -> None:
        index = self._completed
        is_open = self._open is not None and event.index == self._open.index
        if isinstance(event, ArgumentsDelta):
            if is_open:
                self._has_arguments = True
                out.append(ArgumentsDelta(index, event.text))
            return
        if isinstance(event, CallAborted):
            self._aborted.append(event)
            if is_open:
                self._refuse_open_call(event.code)
            return
        if not is_open:
            self._refuse_open_call("it has no end")
        if isinstance(event, CallStart):
            if self._stream_calls and self._callees[event.name].kind == "function":
                self._open = event
                out.append(CallStart(index, event.name, event.id))
            return
        payload = self._callees.payload(event.name, event.arguments)
        if not is_open:
            out.append(CallStart(index, event.name, event.id))
        if not self._has_arguments:
            out.append(ArgumentsDelta(index, payload))
        out.append(CallEnd(index, event.name, payload, event.id))
        self._open, self._has_arguments = None, False
        self._completed += 1

    def _refuse_open_call(self, cause: str) -> None:
        if self._open is not None:
            message = f"The call of {self._open.name} failed and must not be run: {cause}."
            raise TurnFailed(message, "invalid_tool_call")
