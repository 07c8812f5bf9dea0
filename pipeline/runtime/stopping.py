"""Ends a turn where a stage yields `Stop`.

The runner puts a guard around each stage that is not one of the stock five:

    upstream ─► _watch ─► the stage ─► guarded ─► downstream

At a `Stop` the guard closes the stage and the source, and reads upstream to its end, for the
turn's usage and spans. It then closes whatever downstream has seen opened, and sends the `Finish`.
So the stage may simply return after its `Stop`, and later stages see an ordinary end.

The guard also tallies the calls that leave the stage, which may have dropped some or made its own.
"""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from typing import Final

from msgspec.structs import replace

from unspool.events import (
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    Code,
    ContentDelta,
    Diagnostic,
    Event,
    Finish,
    Frame,
    ReasoningDelta,
    ReasoningEnd,
    Stop,
    TokenDelta,
    Usage,
)
from unspool.events.stream import STOPPED
from unspool.stages.calls.tally import CallTally, Completeness

_ENDINGS: Final = frozenset({Finish, Usage, TokenDelta})
_TALLIED: Final = frozenset({CallEnd, Finish})


class Guard:
    """`halt` closes the stage, and makes the source end. It is told how many calls are done."""

    def __init__(
        self,
        upstream: AsyncIterable[Frame],
        halt: Callable[[object, Stop, int], Awaitable[None]],
        before_drainer: bool,
    ) -> None:
        self._upstream, self._halt, self._before_drainer = upstream, halt, before_drainer
        self._ending: Finish | TokenDelta | None = None  # as upstream sent it
        # What downstream has been sent.
        self._call: CallStart | None = None
        self._fragments: list[str] = []
        self._tally, self._aborted = CallTally(), 0
        self._reasoning = self._finished = False

    async def watch(self) -> AsyncIterator[Frame]:
        """The stage's input. Its `Finish` is kept, since a stage that stops may not pass it on."""
        async for frame in self._upstream:
            if len(frame) != 1 or type(frame[0]) in _ENDINGS:
                self._keep_ending(frame)
            yield frame

    async def guarded(self, stage: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
        """The stage's output, up to a `Stop`."""
        async for frame in stage:
            for at, event in enumerate(frame if isinstance(frame, list | tuple) else ()):
                if type(event) is Stop:
                    await self._halt(stage, event, self._tally.completed)
                    yield await self._last_frame(list(frame[:at]), event)
                    return
                if type(event) is not ContentDelta:
                    self._note(event)
                    if type(event) in _TALLIED:
                        frame = [*frame[:at], self._tally.passed(event), *frame[at + 1 :]]
            yield frame

    def _keep_ending(self, frame: Frame) -> None:
        for event in frame:
            if type(event) is Finish or (type(event) is TokenDelta and event.finish_reason):
                self._ending = event

    def _note(self, event: Event) -> None:
        if type(event) is ReasoningDelta or type(event) is ReasoningEnd:
            self._reasoning = type(event) is ReasoningDelta
        elif type(event) is ArgumentsDelta:
            self._fragments.append(event.text)
        elif type(event) is CallStart:
            self._call, self._fragments = event, []
        elif type(event) is CallEnd:
            self._call = None
        elif type(event) is CallAborted:
            self._call = self._call if event.index is None else None
            self._aborted += 1
        elif type(event) is Finish or (type(event) is TokenDelta and event.finish_reason):
            self._finished = True

    async def _last_frame(self, out: Frame, stop: Stop) -> Frame:
        rest = [event async for frame in self._upstream for event in frame]
        self._keep_ending(rest)
        if self._finished:
            return out
        if self._before_drainer:  # which must not take this end for the model's own
            stop = replace(stop, stop=stop.stop or "")
        if type(self._ending) is TokenDelta:  # the stage stands before the scanner
            return [*out, TokenDelta("", (), stop.reason, stop.stop, usage=self._ending.usage)]
        if self._reasoning:
            out.append(ReasoningEnd())
        if self._call is not None and Completeness().completed_by("".join(self._fragments)):
            last = [at for at, event in enumerate(out) if type(event) is ArgumentsDelta][-1:]
            out = [event for at, event in enumerate(out) if at not in last]
        cut = self._cut_calls(rest)
        for call in cut:
            out += call, Diagnostic(Code.CUT_CALL, STOPPED, call.raw)
        return [*out, self._tally.passed(self._finish(stop, len(cut)))]

    def _cut_calls(self, rest: Frame) -> list[CallAborted]:
        """The open call, and any that upstream had yet to announce."""
        cut, call = [], self._call
        raw = "".join(self._fragments)
        for event in rest:
            if type(event) is CallAborted and call is not None and event.index == call.index:
                raw = event.raw
            elif type(event) is CallAborted and event.index is None:
                cut.append(replace(event, reason=STOPPED))
            elif type(event) is CallEnd and (call is None or event.index != call.index):
                cut.append(
                    CallAborted(None, event.name, Code.CUT_CALL, event.arguments, "", STOPPED)
                )
        if call is not None:
            cut.insert(0, CallAborted(call.index, call.name, Code.CUT_CALL, raw, call.id, STOPPED))
        return cut

    def _finish(self, stop: Stop, cut: int) -> Finish:
        finish, completed = Finish(stop.reason, stop.stop), self._tally.completed
        if type(self._ending) is not Finish:
            return finish
        if (spans := self._ending.spans) is not None:
            done, aborted = spans.calls[:completed], spans.aborted_calls[: self._aborted]
            later = sorted(spans.calls[completed:] + spans.aborted_calls[self._aborted :])
            spans = replace(spans, calls=done, aborted_calls=(*aborted, *later[:cut]))
        return replace(finish, usage=self._ending.usage, spans=spans)
