"""A whole assistant turn, gathered from its events."""

from collections.abc import AsyncIterable, Iterable
from typing import Any, Final

import msgspec

from unspool.events.stream import (
    AnswerDelta,
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    ChannelDelta,
    ContentDelta,
    Diagnostic,
    Event,
    Finish,
    Frame,
    ReasoningDelta,
    Spans,
    Usage,
    ValueDelta,
    ValueSet,
)

REFUSAL: Final = "refusal"
"""The channel in which a provider declines to answer."""
_NOT_GATHERED: Final = frozenset({ArgumentsDelta, ValueDelta, AnswerDelta, ValueSet})


class ToolCall(msgspec.Struct, frozen=True):
    """A complete call. `arguments` is a JSON object, as text."""

    id: str
    name: str
    arguments: str


class Message(msgspec.Struct, frozen=True):
    """An assistant turn. `finish_reason` is None if its stream never finished."""

    reasoning: str = ""
    content: str = ""
    tool_calls: list[ToolCall] = []
    finish_reason: str | None = None
    aborted_calls: list[CallAborted] = []
    diagnostics: list[Diagnostic] = []
    usage: Usage | None = None
    spans: Spans | None = None
    channels: dict[str, str] = {}
    stop: str | None = None

    def to_openai(self, reasoning_field: str = "reasoning") -> dict[str, Any]:
        """The message in the shape of OpenAI's chat API, ready to append to a history."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content or None}
        if self.reasoning:
            message[reasoning_field] = self.reasoning
        if refusal := self.channels.get(REFUSAL):
            message["refusal"] = refusal
        if self.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in self.tool_calls
            ]
        return message


class MessageBuilder:
    """Gathers frames into a `Message`, for callers who also want to see each frame."""

    def __init__(self) -> None:
        self._reasoning: list[str] = []
        self._content: list[str] = []
        self._others: list[Event] = []

    def add(self, frame: Iterable[Event]) -> None:
        for event in frame:
            if type(event) is ReasoningDelta:
                self._reasoning.append(event.text)
            elif type(event) is ContentDelta:
                self._content.append(event.text)
            elif type(event) not in _NOT_GATHERED:
                self._others.append(event)

    def message(self) -> Message:
        calls: list[ToolCall] = []
        aborted: list[CallAborted] = []
        diagnostics: list[Diagnostic] = []
        channels: dict[str, list[str]] = {}
        reason = stop = usage = spans = None
        for event in self._others:
            if type(event) is CallEnd:
                calls.append(ToolCall(event.id, event.name, event.arguments))
            elif type(event) is CallAborted:
                aborted.append(event)
            elif type(event) is Diagnostic:
                diagnostics.append(event)
            elif type(event) is ChannelDelta:
                channels.setdefault(event.channel, []).append(event.text)
            elif type(event) is Finish:
                reason, stop, usage, spans = event.reason, event.stop, event.usage, event.spans
            elif type(event) is Usage:
                usage = event
        reasoning, content = "".join(self._reasoning), "".join(self._content)
        extra = {name: "".join(parts) for name, parts in channels.items()}
        return Message(
            reasoning, content, calls, reason, aborted, diagnostics, usage, spans, extra, stop
        )


async def collect(frames: AsyncIterable[Frame]) -> Message:
    """Read a stream to its end and return its message."""
    builder = MessageBuilder()
    # Most frames hold one piece of text, so those skip the call to `add`.
    reasoning, content = builder._reasoning, builder._content
    async for frame in frames:
        if len(frame) != 1:
            builder.add(frame)
        elif type(event := frame[0]) is ReasoningDelta:
            reasoning.append(event.text)
        elif type(event) is ContentDelta:
            content.append(event.text)
        elif type(event) is not ArgumentsDelta:
            builder.add(frame)
    return builder.message()
