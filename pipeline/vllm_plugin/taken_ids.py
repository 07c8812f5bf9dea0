"""Reads the ids of earlier calls from vLLM's chat and Responses requests."""

from collections.abc import Iterator, Mapping
from typing import Any

from vllm.entrypoints.openai.responses.protocol import ResponsesRequest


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
