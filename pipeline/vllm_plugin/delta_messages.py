"""Makes vLLM's `DeltaMessage`s from frames."""

from typing import Any, Final

from pydantic import BaseModel
from vllm.entrypoints.generate.base.protocol import DeltaFunctionCall, DeltaMessage, DeltaToolCall

from unspool.events import CallEnd, ContentDelta, Frame, ReasoningDelta

_DEFAULTS: Final = vars(DeltaMessage())

# The four slots in which a pydantic model keeps its state.
_SLOTS: Final = vars(BaseModel)
_set_values: Final = _SLOTS["__dict__"].__set__
_set_given: Final = _SLOTS["__pydantic_fields_set__"].__set__
_set_extra: Final = _SLOTS["__pydantic_extra__"].__set__
_set_private: Final = _SLOTS["__pydantic_private__"].__set__


def text_message(field: str, text: str) -> Any:
    """Equal to `DeltaMessage(**{field: text})`, whose validation costs about as much as parsing.

    pydantic's `model_construct` also skips validation, but is slower still.
    """
    values = _DEFAULTS.copy()
    values[field], values["tool_calls"] = text, []
    message = object.__new__(DeltaMessage)
    _set_values(message, values)
    _set_given(message, {field})
    _set_extra(message, {})
    _set_private(message, None)
    return message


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
