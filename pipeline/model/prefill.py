"""The prompt for `continue_final_message`: it ends where the last message's text does."""

from collections.abc import Callable
from dataclasses import replace

import msgspec

from unspool.events import Message, RequestError
from unspool.formats.parts.format import Format
from unspool.prompts.prompt import Prompt, Segment, cut, new_landmark
from unspool.requests.chat_request import ChatRequest, TextPart

Render = Callable[[ChatRequest, bool], Prompt]
"""Renders a request, with or without the generation prompt."""

_FIELD = "continue_final_message"


def prefilled(request: ChatRequest, format: Format, render: Render) -> Prompt:
    last, landmark = request.conversation[-1], new_landmark()
    text = "".join(part.text for part in last.content if isinstance(part, TextPart))
    in_reasoning = request.continues == "reasoning"
    if in_reasoning:
        if format.reasoning_markers is None:
            raise RequestError(_FIELD, f"cannot continue reasoning: {format.name} has none")
        if request.thinking is False:
            raise RequestError(_FIELD, "cannot continue reasoning while thinking is off")
        request = msgspec.structs.replace(request, thinking=True)
        marked = _with_last(request, reasoning=last.reasoning + landmark)
    else:
        marked = _with_last(request, content=(TextPart(text + landmark),))
    prompt = render(marked, False)
    if (at := prompt.text.rfind(landmark)) >= 0:
        prompt = cut(prompt, end=at)
        if (format.opening_of(prompt.own_text) == "reasoning") == in_reasoning:
            return prompt
    # The template hides the text, or puts it in the wrong channel.
    earlier = request.conversation[:-1]
    prompt = render(msgspec.structs.replace(request, conversation=earlier, continues=None), True)
    begun = _as_written(last.reasoning, text, format, prompt)
    return replace(prompt, segments=[*prompt.segments, *begun])


def _as_written(reasoning: str, content: str, format: Format, prompt: Prompt) -> list[Segment]:
    """The beginning of a turn, as the model would write it after `prompt`."""
    format = format.in_dialect(format.dialect_in([prompt.own_text]))
    thought, said = (new_landmark() if text else "" for text in (reasoning, content))
    opening = format.opening_of(prompt.own_text) or "turn"
    written = format.channels.write(Message(thought, said), None, opening)
    segments = list[Segment]()
    for landmark, text in ((thought, reasoning), (said, content)):
        if landmark and landmark in written:
            markers, _, written = written.partition(landmark)
            segments += Segment(markers, True), Segment(text, False)
    return segments


def _with_last(request: ChatRequest, **changes: object) -> ChatRequest:
    *earlier, last = request.conversation
    changed = msgspec.structs.replace(last, **changes)
    return msgspec.structs.replace(request, conversation=(*earlier, changed))
