"""Makes vLLM's `DeltaMessage`s from frames."""

from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaFunctionCall, DeltaMessage, DeltaToolCall

from unspool.events import CallEnd, ContentDelta, Frame, ReasoningDelta


def mixed_message(reasoning: str, content: str, calls: list[CallEnd]) -> Any:
    """None if there is nothing to send. vLLM sends the fields that were set, even empty ones."""
    fields = {"reasoning": reasoning, "content": content, "tool_calls": list(map(_whole, calls))}
    given = {name: value for name, value in fields.items() if value}
    return DeltaMessage(**given) if given else None


def gather(frame: Frame) -> tuple[str, str, list[CallEnd]]:
    """The reasoning, the content and the finished calls of a frame."""
    reasoning, content, calls = [], [], []
    for event in frame:
        if type(event) is ReasoningDelta:
            reasoning.append(event.text)
        elif type(event) is ContentDelta:
            content.append(event.text)
        elif type(event) is CallEnd:
            calls.append(event)
    return "".join(reasoning), "".join(content), calls


def _whole(call: CallEnd) -> Any:
    function = DeltaFunctionCall(name=call.name, arguments=call.arguments)
    return DeltaToolCall(index=call.index, id=call.id, type="function", function=function)
