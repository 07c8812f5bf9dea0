"""When the events of a call leave, which the caller chooses with `calls=`."""

from typing import Literal, TypeAlias

from unspool.events import ArgumentsDelta, CallEnd, CallStart, Frame
from unspool.events.stream import Span
from unspool.stages.calls.open_call import OpenCall

CallMode: TypeAlias = Literal["incremental", "complete", "together"]


class Outbox:
    """Numbers the calls as it announces them, so that indexes have no gaps."""

    def __init__(self, mode: CallMode) -> None:
        self._mode = mode
        self._announced = 0
        self.held: Frame = []
        """The events that wait for the end of the turn."""
        self.spans: list[Span] = []
        """Those of the complete calls."""

    def named(self, call: OpenCall, out: Frame) -> None:
        if self._mode == "incremental":
            self._announce(call, out)

    def write(self, call: OpenCall, fragment: str, out: Frame) -> None:
        call.fragments.append(fragment)
        if call.index is not None:
            out.append(ArgumentsDelta(call.index, fragment))

    def complete(self, call: OpenCall, last_fragment: str, out: Frame) -> None:
        if call.index is not None and not call.fragments:
            # Only a call that was not streamed has all its arguments in one fragment.
            self.write(call, last_fragment[0], out)
            last_fragment = last_fragment[1:]
        self.write(call, last_fragment, out)
        if self._mode == "together":
            out = self.held
        index = self._announce(call, out) if call.index is None else call.index
        assert call.header is not None  # no reader completes a call without its header
        out.append(CallEnd(index, call.header.name, "".join(call.fragments), call.header.id))
        if call.start is not None and call.end is not None:
            self.spans.append((call.start, call.end))

    def _announce(self, call: OpenCall, out: Frame) -> int:
        assert call.header is not None
        call.index = index = self._announced
        self._announced += 1
        out.append(CallStart(index, call.header.name, call.header.id))
        if call.fragments:
            out.append(ArgumentsDelta(index, "".join(call.fragments)))
        return index
