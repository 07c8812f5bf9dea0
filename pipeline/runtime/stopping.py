"""Ends a turn where a stage yields `Stop`.

The runner puts a guard around each stage that is not one of the stock five:

    upstream ─► _watch ─► the stage ─► guarded ─► downstream

At a `Stop` the guard closes the stage and the source, and reads upstream to its end, for the
turn's usage and spans. It then closes whatever downstream has seen opened, and sends the `Finish`.
So the stage may simply return after its `Stop`, and later stages see an ordinary end.

All that the stage yields passes an `Outflow`, which knows what is open and catches its slips.
"""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from typing import Final

from msgspec.structs import replace

from unspool.events import (
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    Code,
    ContentDelta,
    Diagnostic,
    Finish,
    Frame,
    ReasoningDelta,
    ReasoningEnd,
    Stop,
    TokenDelta,
)
from unspool.events.stream import STOPPED
from unspool.runtime.outflow import Outflow
from unspool.stages.calls.tally import Completeness

_KEPT: Final = frozenset({CallEnd, Finish, TokenDelta})
_LOST_FINISH: Final = (
    "ended without passing on the finish of the turn: it must yield Finish, or Stop to end the "
    "turn early. A function given to map_events drops each event that it does not return, and a "
    "timeout around anext(frames) ends the frames"
)


class Guard:
    """`halt` closes the stage, and makes the source end. It is told how many calls are done."""

    def __init__(
        self,
        upstream: AsyncIterable[Frame],
        sent: Outflow,
        halt: Callable[[object, Stop, int], Awaitable[None]],
        before_drainer: bool,
    ) -> None:
        self._upstream, self._halt, self._before_drainer = upstream, halt, before_drainer
        self._ending: Finish | TokenDelta | None = None  # as upstream sent it
        self._sent = sent

    async def watch(self) -> AsyncIterator[Frame]:
        """The stage's input. Its `Finish` is kept, since a stage that stops may not pass it on."""
        async for frame in self._upstream:
            if len(frame) != 1 or type(frame[0]) in _KEPT:
                self._keep(frame)
            yield frame

    async def guarded(self, stage: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
        """The stage's output, up to a `Stop`."""
        sent = self._sent
        async for frame in stage:
            if type(frame) is list and len(frame) == 1 and not sent.finished:
                # Most frames are one piece of text, which opens and closes nothing.
                kind = type(frame[0])
                if kind is ContentDelta or (kind is ReasoningDelta and sent.reasoning):
                    yield frame
                    continue
                if kind is ArgumentsDelta:
                    sent.fragments.append(frame[0].text)  # type: ignore[attr-defined]
                    yield frame
                    continue
            out: Frame = []
            for event in frame if type(frame) is list else sent.events_of(frame):
                if type(event) is Stop:
                    await self._halt(stage, event, sent.tally.completed)
                    yield await self._last_frame(out, event)
                    return
                sent.add(event, out)
            yield out
        if not sent.finished:
            sent.fail(_LOST_FINISH)

    def _keep(self, frame: Frame) -> None:
        for event in frame:
            if type(event) is CallEnd:
                self._sent.given.append(event)
            elif type(event) is Finish or (type(event) is TokenDelta and event.finish_reason):
                self._ending = event

    async def _last_frame(self, out: Frame, stop: Stop) -> Frame:
        rest = [event async for frame in self._upstream for event in frame]
        self._keep(rest)
        sent = self._sent
        if sent.finished:
            return out
        if self._before_drainer:  # which must not take this end for the model's own
            stop = replace(stop, stop=stop.stop or "")
        if type(self._ending) is TokenDelta:  # the stage stands before the scanner
            return [*out, TokenDelta("", (), stop.reason, stop.stop, usage=self._ending.usage)]
        if sent.reasoning:
            out.append(ReasoningEnd())
        if sent.call is not None and Completeness().completed_by("".join(sent.fragments)):
            last = [at for at, event in enumerate(out) if type(event) is ArgumentsDelta][-1:]
            out = [event for at, event in enumerate(out) if at not in last]
        cut = self._cut_calls(rest)
        for call in cut:
            out += call, Diagnostic(Code.CUT_CALL, STOPPED, call.raw)
        return [*out, sent.tally.passed(self._finish(stop, len(cut)))]

    def _cut_calls(self, rest: Frame) -> list[CallAborted]:
        """The open call, and any that upstream had yet to announce."""
        cut, call = [], self._sent.call
        raw = "".join(self._sent.fragments)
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
        finish, completed = Finish(stop.reason, stop.stop), self._sent.tally.completed
        if type(self._ending) is not Finish:
            return finish
        if (spans := self._ending.spans) is not None:
            done, aborted = spans.calls[:completed], spans.aborted_calls[: self._sent.aborted]
            later = sorted(spans.calls[completed:] + spans.aborted_calls[self._sent.aborted :])
            spans = replace(spans, calls=done, aborted_calls=(*aborted, *later[:cut]))
        return replace(finish, usage=self._ending.usage, spans=spans)
