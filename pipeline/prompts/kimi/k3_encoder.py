"""Kimi K3's prompt. The model has no chat template; this follows Moonshot's encoder.

Where one segment ends and the next begins is part of the format, since each is tokenized alone.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from unspool.events import RequestError, UsageError
from unspool.prompts.history import Links, call_order
from unspool.prompts.kimi import k3_texts as texts
from unspool.prompts.probing.thinking_controls import nearest_effort
from unspool.prompts.prompt import AnySegment, ImageSegment, Prompt, Renderer, Segment, Template
from unspool.requests.chat_request import (
    IMAGE_PARTS,
    ChatMessage,
    ChatRequest,
    ContentPart,
    ImagePart,
    Json,
    PastCall,
    TextPart,
)
from unspool.requests.conversation import without_media
from unspool.requests.fields import one_of
from unspool.stages.calls.shapes import json_type

OPEN, CLOSE, SEP, END_OF_MESSAGE = "<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"
_IMAGE = "<|kimi_image_placeholder|>"
_UNWRITTEN = frozenset({"[BOS]", "[EOS]"})
"""Control tokens that no prompt shows. With no tokenizer, they are known only from here."""
# Only a value's type and its end are needed, so a very long integer need not be converted.
_decode = json.JSONDecoder(strict=False, parse_int=lambda digits: 0).raw_decode
_punctuation = re.compile(r"[ \t\n\r]*([{}:,])[ \t\n\r]*").match


@dataclass(frozen=True)
class KimiEncoder(Renderer):
    efforts: Sequence[str] = ("low", "high", "max")

    def thinking(self, request: ChatRequest) -> bool:
        thinking = request.thinking is not False
        if thinking and request.effort is not None:
            one_of(request.effort.word, self.efforts, request.effort.field)
        return thinking

    def image_placeholder(self, template: Template | None) -> str:
        return _IMAGE

    def known_effort(self, word: str, template: Template | None) -> str | None:
        nearest = nearest_effort(word, self.efforts)
        return nearest if nearest in self.efforts else None

    def render(
        self,
        request: ChatRequest,
        template: Template | None,
        add_generation_prompt: bool,
        image_prompts: Sequence[str] | None,
    ) -> Prompt:
        request = without_media(request, IMAGE_PARTS)
        if request.template_options.get("documents"):
            raise RequestError("documents", "have no place in this prompt: put them in a message")
        thinking = self.thinking(request)
        out = _Writer(image_prompts)
        if request.tools:
            out.notice("tool-declare", texts.tools(request.tools))
        if thinking:
            out.notice(
                "thinking-effort", texts.effort(request.effort.word if request.effort else "max")
            )
        # The notices below come before the turn that the model writes, even one that is begun.
        past = len(request.conversation) - (request.continues is not None)
        _write_history(out, request.conversation[:past], thinking)
        if request.tool_choice.names is None and request.tool_choice.mode in texts.TOOL_CHOICE:
            out.notice("tool-choice", texts.TOOL_CHOICE[request.tool_choice.mode])
        if request.response_format != "text":
            out.notice(
                "response-format",
                texts.response_format(request.response_format, request.response_schema),
            )
        _write_history(out, request.conversation[past:], thinking)
        if add_generation_prompt:
            out.open("message", role="assistant")
            out.open("think" if thinking else "response")
        return out.prompt()


class _Writer:
    def __init__(self, images: Sequence[str] | None) -> None:
        if isinstance(images, str) or not all(isinstance(image, str) for image in images or ()):
            raise UsageError("image_prompts must be a list of strings")
        self._segments: list[AnySegment] = []
        self._images, self._shown = images, 0

    def prompt(self) -> Prompt:
        if self._images is not None and len(self._images) != self._shown:
            raise UsageError(
                f"image_prompts has {len(self._images)} entries for {self._shown} images"
            )
        return Prompt(self._segments, written_tokens=_UNWRITTEN)

    def ordinary(self, *pieces: str) -> None:
        self._segments += [Segment(piece, False) for piece in pieces if piece]

    def control(self, text: str) -> None:
        self._segments.append(Segment(text, True))

    def image(self, part: ImagePart | None) -> None:
        self._shown += 1
        images = [_IMAGE] if self._images is None else self._images[self._shown - 1 : self._shown]
        self._segments.append(ImageSegment(part, "".join(images)))

    def body(self, text: str) -> None:
        """The caller's text. Where image prompts are given, the placeholder stands for one."""
        first, *others = [text] if self._images is None else text.split(_IMAGE)
        self.ordinary(first)
        for other in others:
            self.image(None)
            self.ordinary(other)

    def content(self, parts: Sequence[ContentPart]) -> None:
        for part in parts:
            if isinstance(part, TextPart):
                for text in part.pieces or [part.text]:
                    self.body(text)
            elif isinstance(part, ImagePart):
                self.image(part)

    def open(self, element: str, /, **attributes: str | None) -> None:
        self.control(OPEN)
        self.ordinary(element)
        for key, value in attributes.items():
            if value is not None:
                escaped = value.replace("&", "&amp;").replace('"', "&quot;")
                self.ordinary(f" {key}", '="', escaped, '"')
        self.control(SEP)

    @contextmanager
    def element(self, element: str, /, **attributes: str | None) -> Iterator[None]:
        self.open(element, **attributes)
        yield
        self.control(CLOSE)
        self.ordinary(element)
        self.control(SEP)
        if element == "message":
            self.control(END_OF_MESSAGE)

    def notice(self, kind: str, text: str) -> None:
        with self.element("message", role="system", type=kind):
            self.ordinary(text)


def _write_history(out: _Writer, messages: Sequence[ChatMessage], thinking: bool) -> None:
    calls: Sequence[PastCall] = ()
    results = 0
    links = [Links(m.role, [call.id for call in m.calls], m.call_id) for m in messages]
    for i, position in call_order(links):
        message = messages[i]
        if message.tools:
            out.notice("tool-declare", texts.dynamic_tools([tool.given for tool in message.tools]))
        elif message.role == "tool":
            # A result is from the call that it names, the tool that it names, or the next call.
            name = message.tool_name if position is None else calls[position].name
            if not name and results < len(calls):
                name = calls[results].name
            if not name:
                problem = "must be the id of a call in the assistant message before it"
                raise RequestError(f"messages[{i}].tool_call_id", problem)
            results += 1
            with out.element("message", role="tool", tool=name, index=str(results)):
                out.content(message.content)
        else:
            with out.element("message", role=message.role, name=message.name or None):
                if message.role == "assistant":
                    calls, results = message.calls, 0
                    _write_turn(out, message, thinking)
                else:
                    out.content(message.content)


def _write_turn(out: _Writer, message: ChatMessage, thinking: bool) -> None:
    if thinking:
        with out.element("think"):
            out.body(message.reasoning)
    with out.element("response"):
        out.content(message.content)
    if message.calls:
        with out.element("tools"):
            for index, call in enumerate(message.calls, 1):
                with out.element("call", tool=call.name, index=str(index)):
                    _write_arguments(out, call.arguments)


def _write_arguments(out: _Writer, arguments: str | Json | None) -> None:
    if not arguments:
        return
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    members = members_of(text)
    if members is None:
        with out.element("json", type="object"):
            out.body(text)
    for key, kind, body in members or ():
        with out.element("argument", key=key, type=kind):
            out.body(body)


def members_of(text: str) -> list[tuple[str, str, str]] | None:
    """The key, type tag and body of each member; None if `text` does not begin with an object.

    They are split as Moonshot's encoder does it, so that values keep the model's bytes.
    """
    members: list[tuple[str, str, str]] = []
    mark = _punctuation(text)
    if mark is None or mark[1] != "{":
        return None
    if text.startswith("}", mark.end()):
        return members
    try:
        while text.startswith('"', mark.end()):
            key, end = _decode(text, mark.end())
            colon = _punctuation(text, end)
            if colon is None or colon[1] != ":":
                break
            value, end = _decode(text, colon.end())
            body = value if isinstance(value, str) else text[colon.end() : end]
            members.append((key, json_type(value).replace("integer", "number"), body))
            mark = _punctuation(text, end)
            if mark is None or mark[1] != ",":
                return members if mark and mark[1] == "}" else None
    except (ValueError, RecursionError):
        pass
    return None
