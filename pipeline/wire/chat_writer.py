"""OpenAI Chat Completions."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from unspool.events import (
    ArgumentsDelta,
    CallStart,
    ChannelDelta,
    ContentDelta,
    Finish,
    Frame,
    Logprobs,
    Message,
    ReasoningDelta,
    Usage,
)
from unspool.events.errors import CONTEXT_LENGTH_EXCEEDED
from unspool.events.message import REFUSAL
from unspool.requests.chat_request import Json, to_json
from unspool.wire.encoder import Encoder
from unspool.wire.offer import Callee
from unspool.wire.outcomes import TurnFailed, outcome_of, with_refusals

_HOLE = "\0hole\0"


class ChatEncoder(Encoder):
    """With `n` > 1, give each frame's `choice` to `feed`, and call `finish` once.

    `callees` is for the gateway: the client's tools, by the names that the model knows.
    """

    def __init__(
        self,
        model: str,
        *,
        id: str | None = None,
        created: int | None = None,
        n: int = 1,
        include_usage: bool = False,
        reasoning_field: str = "reasoning",
        stream_calls: bool = False,
        callees: Mapping[str, Callee] | None = None,
    ) -> None:
        super().__init__(stream_calls, callees, n)
        self.id = id or f"chatcmpl-{secrets.token_hex(12)}"
        self._head = {
            "id": self.id,
            "object": "chat.completion.chunk",
            "created": int(time.time()) if created is None else created,
            "model": model,
        }
        self._stream_calls = stream_calls
        self._include_usage, self._reasoning_field = include_usage, reasoning_field
        self._templates: dict[tuple[type, int, int], tuple[bytes, bytes]] = {}

    def opening_events(self) -> list[Json]:
        # OpenAI's SDK needs the first chunks to come in the order of their choices.
        return [self._chunk(i, {"role": "assistant"}) for i in range(len(self._gates))]

    def frame_events(self, frame: Frame, choice: int) -> list[Json]:
        deltas: list[Json] = []
        calls: dict[int, Json] = {}
        logprobs: list[Json] = []
        finished = False
        for event in frame:
            if isinstance(event, ReasoningDelta | ContentDelta):
                name = "content" if isinstance(event, ContentDelta) else self._reasoning_field
                deltas.append({name: event.text})
            elif isinstance(event, CallStart | ArgumentsDelta):
                if not calls:
                    deltas.append({"tool_calls": calls})
                self._add_to_calls(event, calls)
            elif isinstance(event, ChannelDelta) and event.channel == REFUSAL:
                deltas.append({"refusal": event.text})
            elif isinstance(event, Logprobs):
                logprobs += event.entries
            elif isinstance(event, Finish):
                finished = True
        deltas = [{"tool_calls": [*calls.values()]} if "tool_calls" in d else d for d in deltas]
        chunks = [self._chunk(choice, delta) for delta in deltas or ([{}] if logprobs else [])]
        if logprobs:
            chunks[0]["choices"][0]["logprobs"] = {"content": logprobs}
        if finished:
            try:
                reason = self._gates[choice].outcome()
            except TurnFailed as failure:
                return chunks + self.fail(str(failure), failure.code)
            chunks.append(self._chunk(choice, {}, reason))
        return chunks

    def _add_to_calls(self, event: CallStart | ArgumentsDelta, calls: dict[int, Json]) -> None:
        call = calls.setdefault(event.index, {"index": event.index, "function": {"arguments": ""}})
        if isinstance(event, CallStart):
            del call["function"]
            call |= self._call(event.id, event.name, "")
        elif "custom" in call:
            call["custom"]["input"] += event.text
        else:
            call["function"]["arguments"] += event.text

    def _call(self, id: str, name: str, payload: str) -> Json:
        if self._callees[name].kind == "custom":
            return {"id": id, "type": "custom", "custom": {"name": name, "input": payload}}
        return {"id": id, "type": "function", "function": {"name": name, "arguments": payload}}

    def empty_events(self) -> list[Json]:
        return [self._chunk(i, {}) for i, gate in enumerate(self._gates) if not gate.finish]

    def closing_events(self, reason: str) -> list[Json]:
        usage = _usage([gate.usage for gate in self._gates])
        return [{**self._head, "choices": [], "usage": usage}] if self._include_usage else []

    def error_events(self, message: str, code: str) -> list[Json]:
        kind = "invalid_request_error" if code == CONTEXT_LENGTH_EXCEEDED else "server_error"
        return [{"error": {"message": message, "type": kind, "param": None, "code": code}}]

    def sse(self, events: Iterable[Json]) -> bytes:
        return b"".join(b"data: %b\n\n" % to_json(event) for event in events)

    def feed_sse(self, frame: Frame, choice: int = 0) -> bytes:
        # Nearly every chunk differs from the one before it in one string, so it is spliced in.
        if len(frame) == 1 and not self.ended:
            event: Any = frame[0]
            kind = type(event)
            if kind is ArgumentsDelta and self._opened and not self._stream_calls:
                return b""
            if kind is ContentDelta or kind is ReasoningDelta or kind is ArgumentsDelta:
                key = kind, choice, event.index if kind is ArgumentsDelta else 0
                template = self._templates.get(key)
                if template is not None:
                    return template[0] + to_json(event.text) + template[1]
                data = self.sse(self.feed(frame, choice))
                blank = kind(event.index, _HOLE) if kind is ArgumentsDelta else kind(_HOLE)
                head, hole, tail = self.sse(self.feed([blank], choice)).rpartition(to_json(_HOLE))
                if hole:
                    self._templates[key] = head, tail
                return data
        return self.sse(self.feed(frame, choice))

    def finish_sse(self) -> bytes:
        succeeds = not self.ended and all(gate.finish for gate in self._gates)
        return self.sse(self.finish()) + (b"data: [DONE]\n\n" if succeeds else b"")

    def response(self, *messages: Message, logprobs: Sequence[list[Json]] | None = None) -> Json:
        """The unstreamed response, a message for each choice. May raise `TurnFailed`."""
        choices = [
            {
                "index": index,
                "message": self._message(message),
                "logprobs": {"content": logprobs[index]} if logprobs else None,
                "finish_reason": outcome_of(message),
            }
            for index, message in enumerate(messages)
        ]
        usage = _usage([message.usage for message in messages])
        return {**self._head, "object": "chat.completion", "choices": choices, "usage": usage}

    def _message(self, message: Message) -> Json:
        whole = with_refusals(message).to_openai(self._reasoning_field)
        if message.tool_calls:
            whole["tool_calls"] = [
                self._call(call.id, call.name, self._callees.payload(call.name, call.arguments))
                for call in message.tool_calls
            ]
        return whole

    def _chunk(self, choice: int, delta: Json, reason: str | None = None) -> Json:
        return {
            **self._head,
            "choices": [{"index": choice, "delta": delta, "finish_reason": reason}],
        }


def _usage(usages: Sequence[Usage | None]) -> Json:
    known = [usage for usage in usages if usage is not None]
    prompt = max((usage.prompt_tokens or 0 for usage in known), default=0)
    completion = sum(usage.completion_tokens or 0 for usage in known)
    usage: Json = {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }
    if cached := [u.cached_tokens for u in known if u.cached_tokens is not None]:
        # The prompt counts once, and later choices find in the cache what the first put there.
        usage["prompt_tokens_details"] = {"cached_tokens": min(cached)}
    if reasoning := [u.reasoning_tokens for u in known if u.reasoning_tokens is not None]:
        usage["completion_tokens_details"] = {"reasoning_tokens": sum(reasoning)}
    return usage
