"""Follows what one stage yields, and keeps that within the promises that later stages rely on.

A slip with one right result is mended. Any other is an error that names the stage.
"""

from collections.abc import Sequence
from typing import Any, Final, NoReturn

from msgspec.structs import replace

from unspool.events import (
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    ChannelDelta,
    Code,
    ContentDelta,
    Diagnostic,
    Event,
    Finish,
    Frame,
    ReasoningDelta,
    ReasoningEnd,
    TokenDelta,
    UsageError,
)
from unspool.events.stream import DROPPED
from unspool.stages.calls.tally import CallTally

_BEFORE_THE_END: Final = frozenset(
    {ReasoningDelta, ContentDelta, ChannelDelta, CallStart, ArgumentsDelta, CallEnd, Finish}
)


class Outflow:
    def __init__(self, stage_name: str) -> None:
        self._stage_name = stage_name
        self.given: list[CallEnd] = []
        """The complete calls that the stage has read."""
        self._fates: dict[object, type] = {}  # how each call left: as `CallEnd` or `CallAborted`
        self.call: CallStart | None = None
        self.fragments: list[str] = []
        self.tally, self.aborted = CallTally(), 0
        self.reasoning = self.finished = False

    def fail(self, slip: str) -> NoReturn:
        raise UsageError(f"the stage {self._stage_name} {slip}")

    def events_of(self, frame: object) -> Sequence[Any]:
        if isinstance(frame, str | bytes | bytearray) or not isinstance(frame, Sequence):
            self.fail(f"must yield lists of events, not {type(frame).__name__}")
        return frame

    def add(self, event: Event, out: Frame) -> None:
        """Put `event` into `out`, as it should leave."""
        if not isinstance(event, Event):
            self.fail(f"must yield lists of events, not of {type(event).__name__}")
        if self.finished and type(event) in _BEFORE_THE_END:
            self.fail(f"yielded {type(event).__name__} after Finish: release held text before it")
        if type(event) is ArgumentsDelta:
            self.fragments.append(event.text)
        elif type(event) is ReasoningDelta or type(event) is ReasoningEnd:
            self.reasoning = type(event) is ReasoningDelta
        elif type(event) is CallStart:
            self._abort_open_call(out)
            self.call, self.fragments = event, []
        elif type(event) is CallEnd or type(event) is CallAborted:
            self._fates[_key(event)] = type(event)
            self.aborted += type(event) is CallAborted
            self.call = self.call if event.index is None else None
            self.tally.passed(event)
        elif type(event) is Finish:
            self._abort_open_call(out)
            event, self.finished = self.tally.passed(self._without_lost_spans(event)), True
        elif type(event) is TokenDelta and event.finish_reason:
            self.finished = True
        out.append(event)

    def _abort_open_call(self, out: Frame) -> None:
        if (call := self.call) is not None:
            raw = "".join(self.fragments)
            self.add(CallAborted(call.index, call.name, Code.CUT_CALL, raw, call.id, DROPPED), out)
            out.append(Diagnostic(Code.CUT_CALL, DROPPED, raw))

    def _without_lost_spans(self, finish: Finish) -> Finish:
        """`spans.calls` follows the calls that left, unless the stage has seen to that."""
        spans = finish.spans
        if spans is None or not len(spans.calls) == len(self.given) > self.tally.completed:
            return finish
        given = zip(self.given, spans.calls, strict=True)
        fates = [(self._fates.get(_key(call)), span) for call, span in given]
        calls = tuple(span for fate, span in fates if fate is CallEnd)
        aborted = [*spans.aborted_calls, *(span for fate, span in fates if fate is CallAborted)]
        spans = replace(spans, calls=calls, aborted_calls=tuple(sorted(aborted)))
        return replace(finish, spans=spans)


def _key(call: CallEnd | CallAborted) -> object:
    return call.id or call.index
