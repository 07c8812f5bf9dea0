"""Anthropic Messages."""

import base64
import hashlib
import json
import secrets
from typing import Final

from unspool.events import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    ContentDelta,
    Frame,
    Message,
    ReasoningDelta,
    RequestError,
    Usage,
)
from unspool.events.errors import CONTEXT_LENGTH_EXCEEDED
from unspool.requests.chat_request import Json
from unspool.wire.encoder import Encoder
from unspool.wire.outcomes import TurnFailed, outcome_of

_CARRIES: Final = base64.b64encode(b"unspool:text").decode()
_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}


class MessagesEncoder(Encoder):
    """With `omit_thinking`, a thinking block is empty, and its signature carries the text.

    A keep-alive needs an open block. `thinking` says that the first is likely to be a thinking
    block, so that one opened before any output is not left empty.
    """

    def __init__(
        self,
        model: str,
        *,
        id: str | None = None,
        input_tokens: int = 0,
        stream_calls: bool = False,
        omit_thinking: bool = False,
        thinking: bool = False,
    ) -> None:
        super().__init__(stream_calls)
        self.id = id or f"msg_{secrets.token_hex(12)}"
        self._head = {"id": self.id, "type": "message", "role": "assistant", "model": model}
        self._input_tokens = input_tokens
        self._starts_by_thinking = thinking or omit_thinking
        self._omit_thinking = omit_thinking
        self._thinking: list[str] = []  # the text of the open thinking block
        self._started = False
        self._index = -1
        self._open: str | None = None  # the type of the block at `_index`, until it stops

    def _encode(self, frame: Frame, choice: int) -> list[Json]:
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
            elif isinstance(event, CallStart):
                self._begin(_call_block(event.id, event.name, {}), out)
            elif isinstance(event, ArgumentsDelta):
                self._delta({"type": "input_json_delta", "partial_json": event.text}, out)
            elif isinstance(event, CallEnd):
                self._stop(out)
        return out

    def _empty_events(self) -> list[Json]:
        """An empty delta, since Claude Code does not count a ping as a sign of life."""
        out: list[Json] = []
        if self._open is None:
            thinks = self._starts_by_thinking and self._index < 0
            self._begin(_text_block("thinking" if thinks else "text", ""), out)
        if self._open == "tool_use":
            self._delta({"type": "input_json_delta", "partial_json": ""}, out)
        else:
            self._delta({"type": f"{self._open}_delta", f"{self._open}": ""}, out)
        return out

    def _closing_events(self, reason: str) -> list[Json]:
        [gate] = self._gates
        out = self._encode([], 0)
        self._stop(out)
        ending = _ending(reason, gate.finish.stop if gate.finish else None)
        out.append({"type": "message_delta", "delta": ending, "usage": self._counts(gate.usage)})
        return [*out, {"type": "message_stop"}]

    def _error_events(self, message: str, code: str) -> list[Json]:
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


def sign(thinking: str, carry: bool) -> str:
    """A thinking block's signature: some clients replay only a block that has one.

    It proves nothing and hides nothing. With `carry`, it holds the text, which then comes back
    though the block does not show it.
    """
    data = thinking.encode(errors="surrogatepass")
    if carry:
        return _CARRIES + base64.b64encode(data).decode()
    return base64.b64encode(hashlib.sha256(data).digest()).decode()


def carried(signature: str, field: str) -> str:
    """The text that a signature holds. Another server's holds none that we can read."""
    if not signature.startswith(_CARRIES):
        return ""
    try:
        data = base64.b64decode(signature.removeprefix(_CARRIES), validate=True)
        return data.decode(errors="surrogatepass")
    except ValueError:
        raise RequestError(field, "is damaged: send it back as it came") from None
