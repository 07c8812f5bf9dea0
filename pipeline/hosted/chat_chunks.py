"""Reads chat-completion chunks, as dicts or as an SDK's objects, into frames."""

import json
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from typing import Any, Final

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
from unspool.events.message import REFUSAL
from unspool.events.stream import NATURAL_REASONS
from unspool.hosted.mirror import Mirror
from unspool.runtime.closing import close_all
from unspool.runtime.inlet import iterator_of
from unspool.stages.lexing.delta_types import usage_counts

_SPELLINGS: Final = {
    "stop": "stop eos eos_token end end_turn stop_sequence complete completed",
    "tool_calls": "tool_calls tool_call tool_use function_call",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    "content_filter": "content_filter content_filtered safety sensitive recitation "
    "prohibited_content guardrail_intervened",
    "error": "error",
}
_REASONS: Final = {word: reason for reason, words in _SPELLINGS.items() for word in words.split()}


class MalformedChunk(SourceError, ValueError):
    """A field of a chunk has the wrong type."""


class CallFragment(Event, frozen=True, tag="call_fragment"):
    """A piece of a call that the provider parsed itself."""

    index: int | None
    id: str
    name: str
    arguments: str
    custom: bool = False
    """Whether `arguments` is a custom tool's raw input."""


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: Any = None
    input: str | None = None


class _Call(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    custom: _Function | None = None


class _Part(msgspec.Struct):
    """An item of OpenRouter's `reasoning_details`, or of a `content` that is a list."""

    text: str | None = None
    type: str | None = None
    refusal: str | None = None
    summary: "str | list[_Part] | None" = None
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
    native_finish_reason: Any = None
    token_ids: list[int] | None = None
    usage: Any = None
    stop_reason: Any = None
    matched_stop: Any = None
    error: Any = None


class _Extras(msgspec.Struct):
    usage: Any = None
    error: Any = None


class _Chunk(msgspec.Struct):
    object: str | None = None
    choices: list[_Choice] | None = None
    usage: Any = None
    error: Any = None
    message: Any = None
    x_groq: _Extras | None = None
    prompt_filter_results: Any = None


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
        self._chunks = 0
        self._is_whole = self._has_streamed = False
        self.mirror = Mirror()

    def read(self, item: object) -> Iterator[Frame | TokenDelta]:
        chunk = _read(item, is_first=not self._chunks)
        self._chunks += 1
        self._usage = chunk.usage or self._usage
        for choice in chunk.choices or ():
            self._is_whole = self._chunks == 1 and bool(choice.message) and not choice.delta
            # A last chunk may say "stop" again, whatever cut the turn short before it.
            reason = _reason(choice)
            if reason and (self._reason in (None, *NATURAL_REASONS) or reason == "error"):
                self._reason, self._stop = reason, _stop_string(choice)
            # After deltas, a `message` only sums them up.
            delta = choice.delta or (None if self._has_streamed else choice.message) or _Delta()
            frame = list(_events_of(choice, delta))
            self._has_streamed = self._has_streamed or bool(frame and choice.delta)
            match frame if self.mirror.is_over else self.mirror.once(frame):
                case [TokenDelta() as text]:
                    yield text
                case [_, *_] as events:
                    yield events

    def finish(self) -> TokenDelta:
        if self._reason is None and not self._is_whole:
            raise SourceError("the chat stream ended without a finish reason")
        if self._reason == "error":
            raise SourceError('the provider ended the stream with the finish reason "error"')
        return TokenDelta("", (), self._reason or "stop", self._stop, None, self._usage)


def _read(item: object, is_first: bool) -> _Chunk:
    try:
        chunk = msgspec.convert(item, _Chunk, from_attributes=True)
        choices = chunk.choices or []
        holders: list[_Chunk | _Choice | _Extras] = [chunk, *choices]
        if chunk.x_groq:
            holders.append(chunk.x_groq)
        usage = fault = None
        for holder in holders:
            usage, fault = usage or holder.usage, fault or holder.error
        chunk.usage = _usage(usage) if usage else None
    except (msgspec.ValidationError, UsageError) as error:
        raise MalformedChunk(f"a chat-completion chunk is malformed: {error}") from None
    if fault or chunk.object == "error":
        message = fault.get("message") if isinstance(fault, Mapping) else chunk.message
        raise SourceError(f"the provider sent an error: {message or fault or 'no message'}")
    is_chunk = usage or chunk.prompt_filter_results or chunk.object == "chat.completion.chunk"
    if is_first and chunk.choices is None and not is_chunk:
        kind = type(item).__name__
        raise UsageError(f"a chat-completion chunk has choices, and this {kind} has none")
    for choice in choices:
        if choice.index or len(choices) > 1:
            raise UsageError("one choice can be read, and this completion has several: use n=1")
        if choice.text is not None and not (choice.delta or choice.message):
            raise UsageError(
                "this is a text completion, and no chat: give its text to pipeline_for"
            )
    return chunk


def _usage(usage: object) -> Usage | None:
    counts = dict(zip(Usage.__struct_fields__, usage_counts(usage), strict=True))
    return None if counts == dict.fromkeys(counts) else msgspec.convert(counts, Usage)


def _reason(choice: _Choice) -> str | None:
    """In OpenAI's words. A router may call a turn finished that its provider says was cut."""
    if not (given := choice.finish_reason):
        return None
    reason = _REASONS.get(given.lower(), given)
    native = _REASONS.get(str(choice.native_finish_reason).lower())
    return (
        native if reason in NATURAL_REASONS and native in ("length", "content_filter") else reason
    )


def _events_of(choice: _Choice, delta: _Delta) -> Iterator[Event]:
    if choice.logprobs and (entries := choice.logprobs.content):
        yield Logprobs([e.model_dump() if hasattr(e, "model_dump") else e for e in entries])
    # Providers repeat the same reasoning under several names.
    if reasoning := delta.reasoning or delta.reasoning_content or _text(delta.reasoning_details):
        yield ReasoningDelta(reasoning)
    if isinstance(delta.content, list):
        yield from _events_of_parts(delta.content, has_reasoning=bool(reasoning))
    elif delta.content or choice.token_ids:
        yield TokenDelta(delta.content or "", choice.token_ids or ())
    if delta.refusal:
        yield ChannelDelta(REFUSAL, delta.refusal)
    legacy = [_Call(0, None, delta.function_call)] if delta.function_call else []
    for position, call in enumerate(delta.tool_calls or legacy):
        custom = call.custom if call.custom and (call.custom.name or call.custom.input) else None
        function = custom or call.function or _Function()
        text = function.input if custom else function.arguments
        if not isinstance(text, str | None):
            text = json.dumps(text, ensure_ascii=False)
        if call.id or function.name or text:
            index = call.index if choice.delta else position
            yield CallFragment(index, call.id or "", function.name or "", text or "", bool(custom))


def _events_of_parts(parts: list[_Part], has_reasoning: bool) -> Iterator[Event]:
    for part in parts:
        if part.thinking or part.type in ("thinking", "reasoning"):
            if not has_reasoning and (text := _text(part.thinking) or _text([part])):
                yield ReasoningDelta(text)
        elif part.refusal:
            yield ChannelDelta(REFUSAL, part.refusal)
        if part.text and part.type not in ("thinking", "reasoning"):
            yield TokenDelta(part.text)


def _text(parts: str | list[_Part] | None) -> str:
    if isinstance(parts, str):
        return parts
    return "".join(part.text or _text(part.summary) for part in parts or ())


def _stop_string(choice: _Choice) -> str | None:
    stop = choice.stop_reason or choice.matched_stop
    return stop if choice.finish_reason == "stop" and isinstance(stop, str) else None
