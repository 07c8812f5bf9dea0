"""Reads chat-completion chunks, as dicts or as an SDK's objects, into frames."""

import json
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from unspool.events import (
    ChannelDelta,
    Event,
    Frame,
    Logprobs,
    ReasoningDelta,
    SourceError,
    TokenDelta,
    Usage,
    UsageError,
)
from unspool.runtime.closing import close_all
from unspool.runtime.inlet import iterator_of
from unspool.stages.lexing.delta_types import usage_counts


class CallFragment(Event, frozen=True, tag="call_fragment"):
    """A piece of a call that the provider parsed itself."""

    index: int | None
    id: str
    name: str
    arguments: str


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _Call(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Part(msgspec.Struct):
    """An item of OpenRouter's `reasoning_details`, or of a `content` that is a list."""

    text: str | None = None
    summary: str | None = None
    thinking: "str | list[_Part] | None" = None


class _Delta(msgspec.Struct):
    content: str | list[_Part] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    function_call: _Function | None = None


class _Logprobs(msgspec.Struct):
    content: list[Any] | None = None


class _Choice(msgspec.Struct):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    text: Any = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    stop_reason: Any = None
    matched_stop: Any = None
    error: Any = None


class _Chunk(msgspec.Struct):
    object: str | None = None
    choices: list[_Choice] | None = None
    usage: Any = None
    error: Any = None
    message: Any = None


class ChatChunks:
    """A source of frames, in which `content` is a `TokenDelta`. Closing it closes the chunks."""

    def __init__(self, chunks: Any) -> None:
        self.is_whole = isinstance(chunks, Mapping) or hasattr(chunks, "choices")
        if self.is_whole:
            chunks = [chunks]
        if isinstance(chunks, str | bytes) or not isinstance(chunks, Iterable | AsyncIterable):
            kind = type(chunks).__name__
            raise UsageError(f"clean_chat takes a chat completion or its chunks, not {kind}")
        self._chunks = iterator_of(chunks)
        self._links = [chunks, self._chunks]

    async def aclose(self) -> None:
        await close_all(self._links)

    async def __aiter__(self) -> AsyncIterator[Frame | TokenDelta]:
        reader = ChatReader()
        async for item in self._chunks:
            for delta in reader.read(item):
                yield delta
        yield reader.finish()


class ChatReader:
    """Follows one stream of chunks.

    The finish comes when the chunks end, since usage follows it and some providers repeat it.
    """

    def __init__(self) -> None:
        self._reason: str | None = None
        self._stop: str | None = None
        self._usage: Usage | None = None

    def read(self, item: object) -> Iterator[Frame | TokenDelta]:
        chunk = _read(item)
        self._usage = chunk.usage or self._usage
        for choice in chunk.choices or ():
            if choice.finish_reason:
                self._reason, self._stop = choice.finish_reason, _stop_string(choice)
            match list(_events_of(choice)):
                case [TokenDelta() as delta]:
                    yield delta
                case [_, *_] as frame:
                    yield frame

    def finish(self) -> TokenDelta:
        if self._reason is None:
            raise SourceError("the chat stream ended without a finish reason")
        if self._reason == "error":
            raise SourceError('the provider ended the stream with the finish reason "error"')
        reason = "tool_calls" if self._reason == "function_call" else self._reason
        return TokenDelta("", (), reason, self._stop, None, self._usage)


def _read(item: object) -> _Chunk:
    try:
        chunk = msgspec.convert(item, _Chunk, from_attributes=True)
        if chunk.usage is not None:
            counts = dict(zip(Usage.__struct_fields__, usage_counts(chunk.usage), strict=True))
            chunk.usage = msgspec.convert(counts, Usage)
    except (msgspec.ValidationError, UsageError) as error:
        raise SourceError(f"a chat-completion chunk is malformed: {error}") from None
    choices = chunk.choices or []
    flat_error = (chunk.message or "no message") if chunk.object == "error" else None
    for fault in filter(None, (chunk.error, flat_error, *(choice.error for choice in choices))):
        message = fault.get("message") if isinstance(fault, Mapping) else None
        raise SourceError(f"the provider sent an error: {message or fault}")
    if chunk.choices is None and chunk.usage is None and chunk.object != "chat.completion.chunk":
        raise UsageError(
            f"a chat-completion chunk has choices, and this {type(item).__name__} has none"
        )
    if len(choices) > 1 or any(choice.index for choice in choices):
        raise UsageError("clean_chat reads one choice, and this completion has several: use n=1")
    if any(c.text is not None and not (c.delta or c.message) for c in choices):
        raise UsageError("this is a text completion, and no chat: give its text to pipeline_for")
    return chunk


def _events_of(choice: _Choice) -> Iterator[Event]:
    if choice.logprobs and (entries := choice.logprobs.content):
        yield Logprobs([e.model_dump() if hasattr(e, "model_dump") else e for e in entries])
    delta = choice.delta or choice.message or _Delta()
    # Providers repeat the same reasoning under several names.
    if reasoning := delta.reasoning or delta.reasoning_content or _text(delta.reasoning_details):
        yield ReasoningDelta(reasoning)
    for part in delta.content if isinstance(delta.content, list) else [_Part(delta.content)]:
        if reasoning := _text(part.thinking):
            yield ReasoningDelta(reasoning)
        if part.text:
            yield TokenDelta(part.text)
    if delta.refusal:
        yield ChannelDelta("refusal", delta.refusal)
    legacy = [_Call(0, None, delta.function_call)] if delta.function_call else []
    for position, call in enumerate(delta.tool_calls or legacy):
        function = call.function or _Function()
        arguments = function.arguments
        if isinstance(arguments, dict):
            arguments = json.dumps(arguments, ensure_ascii=False)
        if call.id or function.name or arguments:
            index = call.index if choice.delta else position
            yield CallFragment(index, call.id or "", function.name or "", arguments or "")


def _text(parts: str | list[_Part] | None) -> str:
    if isinstance(parts, str):
        return parts
    return "".join(part.text or part.summary or "" for part in parts or ())


def _stop_string(choice: _Choice) -> str | None:
    stop = choice.stop_reason or choice.matched_stop
    return stop if choice.finish_reason == "stop" and isinstance(stop, str) else None
