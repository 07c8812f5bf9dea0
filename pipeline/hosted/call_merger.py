"""Makes one row of calls out of the provider's own and those recovered from its text.

The provider's calls stream, one at a time. A recovered call waits for the end of the turn, since
the provider may yet give it too; so does whatever came after it, which keeps the order.
"""

import json
from collections import Counter, deque
from contextlib import suppress

from unspool.events import ArgumentsDelta, CallAborted, CallEnd, CallStart, Diagnostic, Frame
from unspool.hosted.chat_chunks import CallFragment
from unspool.hosted.given_call import GivenCall
from unspool.stages.calls.policy import not_allowed
from unspool.stages.calls.toolbox import Toolbox


class CallMerger:
    def __init__(self, tools: Toolbox) -> None:
        self._tools = tools
        self._given: list[GivenCall] = []
        self._by_index: dict[int | None, GivenCall] = {}
        self._waiting: deque[GivenCall | CallEnd] = deque()
        self._announced = 0
        # Of the first waiting call: its index once announced, and how many fragments have left.
        self._index: int | None = None
        self._sent = 0

    def recovered(self, call: CallEnd) -> None:
        self._waiting.append(call)

    def given(self, fragment: CallFragment, out: Frame) -> None:
        call = self._by_index.get(fragment.index)
        if call is None or _begins_another(fragment, call):
            call = self._by_index[fragment.index] = GivenCall()
            self._given.append(call)
            self._waiting.append(call)
        call.id = call.id or fragment.id
        # A name may come in pieces before the arguments, or again with each piece of them.
        if not call.name or (fragment.name != call.name and not call.raw):
            call.name += fragment.name
        if fragment.arguments:
            call.add(fragment.arguments, out)

        while self._waiting and isinstance(first := self._waiting[0], GivenCall) and first.name:
            if not (first.decided and len(self._waiting) > 1 and first is not call):
                self._send(first, out)
                break
            first.close(False, out)
            self._end(first, out)
            self._waiting.popleft()

    def finish(self, natural: bool, out: Frame) -> None:
        for call in self._given:
            if not call.closed:
                call.close(not natural, out)
        given: Counter[tuple[str, str]] = Counter()
        if any(isinstance(waiting, CallEnd) for waiting in self._waiting):
            valid = (call for call in self._given if call.fault is None)
            given.update(_meaning(call.name, "".join(call.fragments)) for call in valid)
        given_ids = {call.id for call in self._given}
        for waiting in self._waiting:
            if isinstance(waiting, GivenCall):
                self._end(waiting, out)
            elif given[meaning := _meaning(waiting.name, waiting.arguments)]:
                given[meaning] -= 1
            else:
                id = "" if waiting.id in given_ids else waiting.id
                index = self._announce(waiting.name, id, out)
                out.append(ArgumentsDelta(index, waiting.arguments))
                out.append(CallEnd(index, waiting.name, waiting.arguments, id))

    def _announce(self, name: str, id: str, out: Frame) -> int:
        out.append(CallStart(self._announced, name, id))
        self._announced += 1
        return self._announced - 1

    def _send(self, call: GivenCall, out: Frame) -> None:
        if not call.name or not (call.raw or call.closed):
            return
        if not self._tools.allows(call.name):
            call.fault = not_allowed(self._tools)
            return
        if self._index is None:
            self._index = self._announce(call.name, call.id, out)
        out += (ArgumentsDelta(self._index, text) for text in call.fragments[self._sent :])
        self._sent = len(call.fragments)

    def _end(self, call: GivenCall, out: Frame) -> None:
        self._send(call, out)
        index, self._index, self._sent = self._index, None, 0
        if (fault := call.fault) is not None:
            raw = "".join(call.raw)
            out.append(CallAborted(index, call.name or None, fault.code, raw))
            out.append(Diagnostic(fault.code, fault.message, raw))
        else:
            assert index is not None  # a call with no name has a fault
            out.append(CallEnd(index, call.name, "".join(call.fragments), call.id))


def _begins_another(fragment: CallFragment, call: GivenCall) -> bool:
    """Some providers give every call the same index, or none."""
    if not (fragment.name and call.name):
        return False
    if fragment.id and call.id:
        return fragment.id != call.id
    return call.decided and (fragment.name != call.name or fragment.arguments.startswith("{"))


def _meaning(name: str, arguments: str) -> tuple[str, str]:
    """The same for two readings of one call, which may differ in spacing, order and typing."""
    try:
        values = json.loads(arguments)
        for key, value in values.items():
            if isinstance(value, str):
                values[key] = value.strip()
                with suppress(ValueError, RecursionError):
                    values[key] = json.loads(value)
        return name, json.dumps(values, sort_keys=True)
    except (ValueError, RecursionError):  # an integer too long for Python, say
        return name, arguments
