"""vLLM's messages: deltas made from frames, and the ids of earlier calls in a request."""

from collections.abc import Iterator, Mapping
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaFunctionCall, DeltaMessage, DeltaToolCall
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest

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


def call_ids_in(request: Any) -> frozenset[str]:
    """A result counts too, since a client may have dropped the call that it answers."""
    items = request.input if isinstance(request, ResponsesRequest) else request.messages
    if isinstance(items, str):
        return frozenset()
    return frozenset(id for item in items for id in _ids_in(item) if isinstance(id, str))


def _ids_in(item: Any) -> Iterator[Any]:
    yield _field(item, "call_id")
    yield _field(item, "tool_call_id")
    for call in _field(item, "tool_calls") or ():
        yield _field(call, "id")


def _field(item: Any, name: str) -> Any:
    """vLLM keeps some items as dicts, and makes models of others."""
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)
