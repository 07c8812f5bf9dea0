"""Makes one row of calls out of the provider's own and those recovered from its text.

The provider's calls stream, one at a time. A recovered call waits for the end of the turn, since
the provider may yet give it too; so does whatever came after it, which keeps the order.
"""

import json
import re
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from unspool.events import ArgumentsDelta, CallAborted, CallEnd, CallStart, Code, Diagnostic, Frame
from unspool.hosted.call_router import CallRouter
from unspool.hosted.chat_chunks import CallFragment
from unspool.hosted.given_call import GivenCall
from unspool.stages.calls.policy import not_allowed
from unspool.stages.calls.reader import BadCall, malformed
from unspool.stages.calls.toolbox import Toolbox

_name_among_markers: Final = re.compile(
    r"(?:<[^<>]*>|\s)*+([\w.:-]+)(?:<\|(?:channel|constrain)\|>\w*|<[/|][^<>]*>|\s)*+"
).fullmatch


class CallMerger:
    def __init__(
        self,
        tools: Toolbox,
        read_name: Callable[[str], CallEnd | None] = lambda name: None,
        taken_ids: frozenset[str] = frozenset(),
    ) -> None:
        """`read_name` finds the call in a name that holds the markup of its arguments."""
        self._tools, self._read_name = tools, read_name
        self._taken_ids = taken_ids
        self._router = CallRouter(tools)
        self._given = self._router.calls
        self._waiting: deque[GivenCall | CallEnd] = deque()
        self._announced = 0
        # Of the first waiting call: its index once announced, and how many fragments have left.
        self._index: int | None = None
        self._sent = 0

    def recovered(self, call: CallEnd) -> None:
        self._waiting.append(call)

    def given(self, fragment: CallFragment, out: Frame) -> None:
        known = len(self._given)
        call = self._router.add(fragment, out)
        self._waiting += self._given[known:]
        while self._waiting and isinstance(first := self._waiting[0], GivenCall) and first.name:
            if not (first.decided and len(self._waiting) > 1 and first is not call):
                self._send(first, out)
                break
            self._close(first, False, out)
            self._end(first, out)
            self._waiting.popleft()

    def finish(self, natural: bool, out: Frame) -> None:
        self._router.settle(not natural, out)
        for call in self._given:
            if not call.closed:
                self._close(call, not natural, out)
        given: Counter[tuple[str, str]] = Counter()
        if any(isinstance(waiting, CallEnd) for waiting in self._waiting):
            valid = (call for call in self._given if not (call.fault or call.is_copy))
            given.update(_meaning(call.name, "".join(call.fragments)) for call in valid)
        given_ids = {call.id for call in self._given} | self._taken_ids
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

    def _close(self, call: GivenCall, cut: bool, out: Frame) -> None:
        if cut and call.is_blank and call is self._given[-1] and self._tools.keys(call.name):
            call.fault = BadCall(Code.CUT_CALL, "The output ended inside a call.")
        if self._has_markup(call.name) and call.fault is None:
            self._mend_name(call, cut, out)
        call.close(cut, out)

    def _has_markup(self, name: str) -> bool:
        return ("<" in name or name != name.strip()) and name not in self._tools.names()

    def _mend_name(self, call: GivenCall, cut: bool, out: Frame) -> None:
        raw = call.name
        if bare := _name_among_markers(raw):
            call.name = bare[1]
        elif call.is_blank and not cut and (found := self._read_name(raw)):
            call.name = found.name
            call.add(found.arguments, out)
        else:
            call.fault = malformed("The provider left markup in a call's name.")
            return
        out.append(Diagnostic(Code.RECOVERED_NAME, "A call's name held markup.", raw))

    def _announce(self, name: str, id: str, out: Frame) -> int:
        out.append(CallStart(self._announced, name, id))
        self._announced += 1
        return self._announced - 1

    def _send(self, call: GivenCall, out: Frame) -> None:
        if not call.name or not (call.raw or call.closed):
            return
        if self._has_markup(call.name) or (call.original and not call.closed):
            return  # only its end shows what it is
        if not self._tools.allows(call.name):
            call.fault = not_allowed(self._tools)
            return
        if self._index is None:
            self._index = self._announce(call.name, call.id, out)
        out += (ArgumentsDelta(self._index, text) for text in call.fragments[self._sent :])
        self._sent = len(call.fragments)

    def _end(self, call: GivenCall, out: Frame) -> None:
        if call.is_copy:
            return
        self._send(call, out)
        index, self._index, self._sent = self._index, None, 0
        if (fault := call.fault) is not None:
            raw = "".join(call.raw)
            out.append(CallAborted(index, call.name or None, fault.code, raw))
            out.append(Diagnostic(fault.code, fault.message, raw))
        else:
            assert index is not None  # a call with no name has a fault
            out.append(CallEnd(index, call.name, "".join(call.fragments), call.id))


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
