"""Anthropic Messages."""

import json
import secrets

from unspool.events import (
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    ContentDelta,
    Finish,
    Frame,
    Message,
    ReasoningDelta,
    Usage,
)
from unspool.events.errors import CONTEXT_LENGTH_EXCEEDED
from unspool.requests.chat_request import Json
from unspool.wire.encoder import Encoder, TurnFailed, outcome, outcome_of
from unspool.wire.signatures import sign

_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}


class MessagesEncoder(Encoder):
    """Anthropic's SDK makes cut JSON look complete, so a call is announced only once it has ended.

    With `stream_calls`, arguments flow as they are written. A call that then fails makes the
    turn an error, unless the stop reason `max_tokens` warns of it.

    With `omit_thinking`, a thinking block is empty, and its signature carries the text.
    """

    keep_alive = b'event: ping\ndata: {"type":"ping"}\n\n'

    def __init__(
        self,
        model: str,
        *,
        id: str | None = None,
        input_tokens: int = 0,
        stream_calls: bool = False,
        omit_thinking: bool = False,
    ) -> None:
        super().__init__()
        self.id = id or f"msg_{secrets.token_hex(12)}"
        self._head = {"id": self.id, "type": "message", "role": "assistant", "model": model}
        self._input_tokens, self._stream_calls = input_tokens, stream_calls
        self._omit_thinking = omit_thinking
        self._thinking: list[str] = []  # the text of the open thinking block
        self._started = False
        self._index = -1
        self._open: str | None = None  # the type of the block at `_index`, until it stops
        self._completed = 0
        self._aborted: list[CallAborted] = []
        self._finish: Finish | None = None
        self._usage: Usage | None = None

    def feed(self, frame: Frame) -> list[Json]:
        if self.ended:
            return []
        out: list[Json] = []
        if not self._started:
            self._started = True
            empty: Json = {
                "content": [],
                "stop_reason": None,
                "stop_sequence": None,
                "usage": self._counts(None),
            }
            out.append({"type": "message_start", "message": self._head | empty})
        for event in frame:
            if isinstance(event, ReasoningDelta | ContentDelta):
                kind = "text" if isinstance(event, ContentDelta) else "thinking"
                if self._open != kind:
                    self._begin(_text_block(kind, ""), out)
                if kind == "thinking":
                    self._thinking.append(event.text)
                if kind == "text" or not self._omit_thinking:
                    self._delta({"type": f"{kind}_delta", kind: event.text}, out)
            elif isinstance(event, CallStart) and self._stream_calls:
                self._begin(_call_block(event.id, event.name, {}), out)
            elif isinstance(event, ArgumentsDelta) and self._open == "tool_use":
                self._delta({"type": "input_json_delta", "partial_json": event.text}, out)
            elif isinstance(event, CallEnd):
                if not self._stream_calls:
                    self._begin(_call_block(event.id, event.name, {}), out)
                    self._delta({"type": "input_json_delta", "partial_json": event.arguments}, out)
                self._completed += 1
                self._stop(out)
            elif isinstance(event, CallAborted):
                self._aborted.append(event)
                if self._open == "tool_use" and event.code != "cut_call":
                    return out + self.fail(f"A tool call failed: {event.code}.")
            elif isinstance(event, Finish):
                self._finish, self._usage = event, event.usage
            elif isinstance(event, Usage):
                self._usage = event
        return out

    def finish(self) -> list[Json]:
        if self.ended:
            return []
        finish = self._finish
        # An open call has been seen and cannot be withdrawn, however many came before it.
        completed = 0 if self._open == "tool_use" else self._completed
        try:
            reason = outcome(finish.reason if finish else None, completed, self._aborted)
        except TurnFailed as failure:
            return self.fail(str(failure), failure.code)
        out = self.feed([])
        self._stop(out)
        self.ended = True
        ending = _ending(reason, finish.stop if finish else None)
        out.append({"type": "message_delta", "delta": ending, "usage": self._counts(self._usage)})
        return [*out, {"type": "message_stop"}]

    def fail(self, message: str, code: str = "engine_error") -> list[Json]:
        if self.ended:
            return []
        self.ended = True
        error = {"type": "api_error", "message": message}
        if code == CONTEXT_LENGTH_EXCEEDED:
            error |= {"type": "invalid_request_error", "code": code}
        return [{"type": "error", "error": error}]

    def response(self, message: Message) -> Json:
        """The unstreamed response. May raise `TurnFailed`."""
        ending = _ending(outcome_of(message), message.stop)
        content: list[Json] = []
        if message.reasoning:
            block = _text_block("thinking", "" if self._omit_thinking else message.reasoning)
            content.append(block | {"signature": sign(message.reasoning, self._omit_thinking)})
        if message.content:
            content.append(_text_block("text", message.content))
        try:
            content += [
                _call_block(c.id, c.name, json.loads(c.arguments)) for c in message.tool_calls
            ]
        except ValueError:
            raise TurnFailed(
                "A call holds a number with too many digits.", "invalid_tool_call"
            ) from None
        return self._head | {"content": content, **ending, "usage": self._counts(message.usage)}

    def _begin(self, block: Json, out: list[Json]) -> None:
        self._stop(out)
        self._index, self._open = self._index + 1, block["type"]
        out.append({"type": "content_block_start", "index": self._index, "content_block": block})

    def _delta(self, delta: Json, out: list[Json]) -> None:
        out.append({"type": "content_block_delta", "index": self._index, "delta": delta})

    def _stop(self, out: list[Json]) -> None:
        if self._open == "thinking":
            signature = sign("".join(self._thinking), self._omit_thinking)
            self._thinking.clear()
            self._delta({"type": "signature_delta", "signature": signature}, out)
        if self._open is not None:
            self._open = None
            out.append({"type": "content_block_stop", "index": self._index})

    def _counts(self, usage: Usage | None) -> Json:
        usage = usage or Usage()
        counts: Json = {
            "input_tokens": usage.prompt_tokens or self._input_tokens,
            "output_tokens": usage.completion_tokens or 0,
        }
        if usage.cached_tokens is not None:  # here `input_tokens` are only those not cached
            counts["input_tokens"] = max(counts["input_tokens"] - usage.cached_tokens, 0)
            counts["cache_read_input_tokens"] = usage.cached_tokens
        if usage.reasoning_tokens is not None:
            counts["output_tokens_details"] = {"thinking_tokens": usage.reasoning_tokens}
        return counts


def _text_block(kind: str, text: str) -> Json:
    return {"type": kind, kind: text} | ({"signature": ""} if kind == "thinking" else {})


def _call_block(id: str, name: str, arguments: Json) -> Json:
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def _ending(reason: str, stop: str | None) -> Json:
    if reason == "stop" and stop is not None:
        return {"stop_reason": "stop_sequence", "stop_sequence": stop}
    return {"stop_reason": _STOP_REASONS[reason], "stop_sequence": None}
