"""Lets a turn whose only calls were invalid be sampled again, unknown to its client.

The client has by then been sent the turn's reasoning and content, but no part of a call. So a later
attempt adds only its calls, and the turn's usage counts the tokens of every attempt.
"""

from collections.abc import Mapping
from typing import Final

from msgspec.structs import replace

from unspool.events import (
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    ChannelDelta,
    ContentDelta,
    Finish,
    Frame,
    Logprobs,
    ReasoningDelta,
    ReasoningEnd,
)
from unspool.wire import TurnFailed
from unspool.wire.offer import Callee, Callees

_TEXT: Final = (ReasoningDelta, ReasoningEnd, ContentDelta, ChannelDelta)


class Attempts:
    """Joins the attempts at one choice into one turn."""

    def __init__(self, retries: int, callees: Mapping[str, Callee]) -> None:
        self._callees = Callees(callees)
        self._withholds_calls = False
        self._retries = retries
        self.failures = 0
        self._has_text = self._text_is_settled = self._announced = self._aborted = False
        self._spent = 0

    def passed_on(self, frame: Frame) -> Frame:
        """What the client gets of a frame. A `Finish` is withheld if another attempt is due."""
        if self.failures < self._retries and not self._announced and self._has_unfit_call(frame):
            # The calls after an unfit one are withheld too, since they may depend on it.
            self._withholds_calls = self._aborted = True
        out: Frame = []
        for event in frame:
            if isinstance(event, (*_TEXT, Logprobs)):
                if self._text_is_settled:
                    continue
                self._has_text |= isinstance(event, _TEXT)
            elif self._withholds_calls and isinstance(event, (CallStart, ArgumentsDelta, CallEnd)):
                continue
            elif type(event) is CallStart:
                self._announced = True
            elif type(event) is CallAborted:
                self._aborted = True
            elif type(event) is Finish:
                if event.usage is not None:
                    self._spent += event.usage.completion_tokens or 0
                    event = replace(
                        event, usage=replace(event.usage, completion_tokens=self._spent)
                    )
                if self._is_worth_another(event):
                    self.failures += 1
                    self._withholds_calls = False
                    self._text_is_settled = self._has_text
                    continue
            out.append(event)
        return out

    def _has_unfit_call(self, frame: Frame) -> bool:
        """Whether a call is well formed, yet cannot become a call of the client's custom tool."""
        try:
            for event in frame:
                if type(event) is CallEnd:
                    self._callees.payload(event.name, event.arguments)
        except TurnFailed:
            return True
        return False

    def _is_worth_another(self, finish: Finish) -> bool:
        has_failed = finish.natural and self._aborted and not self._announced
        return has_failed and self.failures < self._retries
