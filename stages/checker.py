"""The call checker: lets a function of yours refuse a call before any client can run it.

A client can run a call as soon as its arguments are valid JSON, so the fragment that completes them
waits here for the verdict. What becomes of a refused call depends on how it came.

- It was streaming: it keeps its index, loses that last fragment, and is aborted.
- It came in one piece: it is never announced, and later calls move up to close the gap.
"""

import inspect
import json
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Final, TypeAlias

from msgspec.structs import replace

from unspool.events import (
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    Code,
    Diagnostic,
    Event,
    Finish,
    Frame,
    Spans,
    UsageError,
    ValueDelta,
    ValueSet,
)
from unspool.events.stream import Span
from unspool.stages.calls.tally import CallTally, Completeness

Check: TypeAlias = Callable[..., str | Awaitable[str | None] | None]

_OF_A_CALL: Final = (CallStart, ArgumentsDelta, ValueDelta, ValueSet, CallEnd, CallAborted)


async def check_calls(
    frames: AsyncIterable[Frame], *, check: Check, code: str = Code.REFUSED_CALL
) -> AsyncIterator[Frame]:
    """Abort each call for which `check(name, arguments)`, which may be async, gives a reason.

    A check that asks for more, as in `check(name, arguments, id)`, also gets the call's id. With
    another `code`, encoders take the call for a failure of the model's, which clients try again.
    """
    calls = _Calls(code)
    async for frame in frames:
        out: Frame = []
        for event in frame:
            if type(event) is CallEnd:
                calls.end(event, await _verdict(check, event), out)
            else:
                calls.add(event, out)
        if out:
            yield out


async def _verdict(check: Check, call: CallEnd) -> str | None:
    try:
        arguments = json.loads(call.arguments)
    except ValueError:  # an integer of more digits than Python will read
        return "The arguments cannot be decoded."
    reason = _ask(check, call, arguments)
    if inspect.isawaitable(reason):
        reason = await reason
    if reason is not None and not isinstance(reason, str):
        kind = type(reason).__name__
        raise UsageError(f"a check must return a reason to refuse, or None, and not a {kind}")
    return reason


def _ask(check: Check, call: CallEnd, arguments: object) -> object:
    """The id goes to a parameter with no default, so that it never replaces an option."""
    try:
        unfilled = inspect.signature(partial(check, call.name, arguments)).parameters.values()
    except ValueError:  # it has no signature, or will itself complain of these arguments
        return check(call.name, arguments)
    for parameter in unfilled:
        is_required = parameter.default is parameter.empty
        if is_required and parameter.kind is parameter.POSITIONAL_ONLY:
            return check(call.name, arguments, call.id)
        if is_required and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            return check(call.name, arguments, **{parameter.name: call.id})
    return check(call.name, arguments)


class _Calls:
    """The calls of one turn, as they leave this stage."""

    def __init__(self, code: str) -> None:
        self._code = code
        self._start: CallStart | None = None
        self._arguments = Completeness()
        self._fragments = 0
        self._held: Frame = []  # the completing fragment, and what followed it
        self._unannounced, self._tally = 0, CallTally()
        self._endings: list[str] = []  # "complete", "refused" or "aborted", for each call

    def add(self, event: Event, out: Frame) -> None:
        if isinstance(event, _OF_A_CALL) and self._unannounced and event.index is not None:
            event = replace(event, index=event.index - self._unannounced)
        if type(event) is CallStart:
            self._start, self._arguments, self._fragments = event, Completeness(), 0
        elif type(event) is ArgumentsDelta:
            self._fragments += 1
            if self._arguments.completed_by(event.text):
                self._held.append(event)
                return
        elif type(event) is CallAborted:
            self._endings.append("aborted")
            if event.index is not None:
                self._drop_held(out)
        elif type(event) is Finish:
            self._drop_held(out)
            if event.spans and "refused" in self._endings:
                event = replace(event, spans=self._moved(event.spans))
            event = self._tally.passed(event)
        (self._held or out).append(event)

    def end(self, call: CallEnd, reason: str | None, out: Frame) -> None:
        call = replace(call, index=call.index - self._unannounced)
        self._endings.append("complete" if reason is None else "refused")
        if reason is None:
            out += (*self._held, self._tally.passed(call))
            self._held = []
            return
        aborted = CallAborted(call.index, call.name, self._code, call.arguments, call.id, reason)
        if self._fragments <= 1 and out and out[-1] is self._start:
            out.pop()
            self._unannounced += 1
            aborted = replace(aborted, index=None, id="")
        self._drop_held(out)
        out += aborted, Diagnostic(self._code, reason, call.arguments)

    def _drop_held(self, out: Frame) -> None:
        out += (event for event in self._held if not isinstance(event, _OF_A_CALL))
        self._held = []

    def _moved(self, spans: Spans) -> Spans:
        """The spans of refused calls go among those of the aborted."""
        was_complete, was_aborted = list(spans.calls), list(spans.aborted_calls)
        complete, aborted = list[Span](), list[Span]()
        for ending in self._endings:
            source = was_aborted if ending == "aborted" else was_complete
            (complete if ending == "complete" else aborted).extend(source[:1])
            del source[:1]
        return replace(spans, calls=tuple(complete), aborted_calls=tuple(aborted))
