"""Anthropic Messages."""

import base64
import hashlib
import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from unspool.events import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    ChannelDelta,
    ContentDelta,
    Frame,
    Message,
    ReasoningDelta,
    Usage,
)
from unspool.events.errors import CONTEXT_LENGTH_EXCEEDED
from unspool.events.message import REFUSAL
from unspool.requests.chat_request import Json
from unspool.wire.encoder import Encoder
from unspool.wire.outcomes import TurnFailed, outcome_of, with_refusals
from unspool.wire.sealing import Seal

_UNENCRYPTED: Final = base64.b64encode(b"unspool:text").decode()
"""Begins a signature whose text is only encoded. Clients' saved conversations hold such ones."""
_ERRORS: Final = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}


class MessagesEncoder(Encoder):
    """With `omit_thinking`, a thinking block is empty, and its signature has the text, encrypted.

    With `drop_thinking` there is no such block. `max_tokens` is the request's: at 0, which only
    warms the cache, there is no block of any kind.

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
        drop_thinking: bool = False,
        max_tokens: int | None = None,
    ) -> None:
        super().__init__(stream_calls)
        self.id = id or f"msg_{secrets.token_hex(12)}"
        self._head = {"id": self.id, "type": "message", "role": "assistant", "model": model}
        self._input_tokens = input_tokens
        self._starts_by_thinking = thinking or omit_thinking
        self._seal = Seal() if omit_thinking else None
        self._drop_thinking, self._max_tokens = drop_thinking, max_tokens
        self._window: Callable[[], int | None] = lambda: None
        self._thinking: list[str] = []  # the text of the open thinking block
        self._started = False
        self._index = -1
        self._open: str | None = None  # the type of the block at `_index`, until it stops

    def note_prompt(self, tokens: int, window: Callable[[], int | None]) -> None:
        self._input_tokens, self._window = tokens, window

    def frame_events(self, frame: Frame, choice: int) -> list[Json]:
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
            if self._max_tokens == 0 or (self._drop_thinking and isinstance(event, ReasoningDelta)):
                continue
            if isinstance(event, ChannelDelta) and event.channel == REFUSAL:
                event = ContentDelta(event.text)
            if isinstance(event, ReasoningDelta | ContentDelta):
                kind = "text" if isinstance(event, ContentDelta) else "thinking"
                if self._open != kind:
                    self._begin(_text_block(kind, ""), out)
                if kind == "thinking":
                    self._thinking.append(event.text)
                if kind == "text" or not self._seal:
                    self._delta({"type": f"{kind}_delta", kind: event.text}, out)
            elif isinstance(event, CallStart):
                self._begin(_call_block(event.id, event.name, {}), out)
            elif isinstance(event, ArgumentsDelta):
                self._delta({"type": "input_json_delta", "partial_json": event.text}, out)
            elif isinstance(event, CallEnd):
                self._stop(out)
        return out

    def empty_events(self) -> list[Json]:
        """An empty delta, since Claude Code does not count a ping as a sign of life."""
        if self._max_tokens == 0:
            return [{"type": "ping"}]
        out: list[Json] = []
        if self._open is None:
            thinks = self._starts_by_thinking and self._index < 0
            self._begin(_text_block("thinking" if thinks else "text", ""), out)
        if self._open == "tool_use":
            self._delta({"type": "input_json_delta", "partial_json": ""}, out)
        else:
            self._delta({"type": f"{self._open}_delta", f"{self._open}": ""}, out)
        return out

    def closing_events(self, reason: str) -> list[Json]:
        [gate] = self._gates
        out = self.frame_events([], 0)
        self._stop(out)
        cause, stop = (gate.finish.reason, gate.finish.stop) if gate.finish else (None, None)
        ending = self._ending(reason, cause, stop, gate.usage)
        out.append({"type": "message_delta", "delta": ending, "usage": self._counts(gate.usage)})
        return [*out, {"type": "message_stop"}]

    def error_events(self, message: str, code: str) -> list[Json]:
        return [error_body(self._failure_status, message, code)]

    def response(self, message: Message) -> Json:
        """The unstreamed response. May raise `TurnFailed`."""
        ending = self._ending(
            outcome_of(message), message.finish_reason, message.stop, message.usage
        )
        content: list[Json] = []
        if message.reasoning and not self._drop_thinking:
            block = _text_block("thinking", "" if self._seal else message.reasoning)
            content.append(block | {"signature": self._sign(message.reasoning)})
        if answer := with_refusals(message).content + message.channels.get(REFUSAL, ""):
            content.append(_text_block("text", answer))
        try:
            content += [
                _call_block(c.id, c.name, json.loads(c.arguments)) for c in message.tool_calls
            ]
        except ValueError:
            raise TurnFailed(
                "A call holds a number with too many digits.", "invalid_tool_call"
            ) from None
        content = [] if self._max_tokens == 0 else content
        return self._head | {"content": content, **ending, "usage": self._counts(message.usage)}

    def _ending(
        self, reason: str, cause: str | None, stop: str | None, usage: Usage | None
    ) -> Json:
        """`reason` is the turn's outcome, and `cause` is the engine's own word for it."""
        word, usage = _STOP_REASONS[reason], usage or Usage()
        if self._max_tokens == 0:
            word = "max_tokens"
        elif reason == "stop" and stop is not None:
            return {"stop_reason": "stop_sequence", "stop_sequence": stop}
        elif cause == "length" and (window := self._window()):
            wanted = self._max_tokens or (usage.completion_tokens or 0) + 1
            if (usage.prompt_tokens or self._input_tokens) + wanted > window:
                word = "model_context_window_exceeded"
        return {"stop_reason": word, "stop_sequence": None}

    def _sign(self, thinking: str) -> str:
        """Some clients replay only a block that is signed, so one that is shown gets a digest."""
        if self._seal:
            return self._seal.close(thinking)
        digest = hashlib.sha256(thinking.encode(errors="surrogatepass")).digest()
        return base64.b64encode(digest).decode()

    def _begin(self, block: Json, out: list[Json]) -> None:
        self._stop(out)
        self._index, self._open = self._index + 1, block["type"]
        out.append({"type": "content_block_start", "index": self._index, "content_block": block})

    def _delta(self, delta: Json, out: list[Json]) -> None:
        out.append({"type": "content_block_delta", "index": self._index, "delta": delta})

    def _stop(self, out: list[Json]) -> None:
        if self._open == "thinking":
            signature = self._sign("".join(self._thinking))
            self._thinking.clear()
            self._delta({"type": "signature_delta", "signature": signature}, out)
        if self._open is not None:
            self._open = None
            out.append({"type": "content_block_stop", "index": self._index})

    def _counts(self, usage: Usage | None) -> Json:
        usage = usage or Usage()
        counts: Json = {
            "input_tokens": usage.prompt_tokens or self._input_tokens,
            "output_tokens": 0 if self._max_tokens == 0 else usage.completion_tokens or 0,
        }
        if usage.cached_tokens is not None:  # here `input_tokens` are only those not cached
            counts["input_tokens"] = max(counts["input_tokens"] - usage.cached_tokens, 0)
            counts["cache_read_input_tokens"] = usage.cached_tokens
        if usage.reasoning_tokens is not None and self._max_tokens != 0:
            counts["output_tokens_details"] = {"thinking_tokens": usage.reasoning_tokens}
        return counts


def _text_block(kind: str, text: str) -> Json:
    return {"type": kind, kind: text} | ({"signature": ""} if kind == "thinking" else {})


def _call_block(id: str, name: str, arguments: Json) -> Json:
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def error_body(status: int, message: str, code: str | None) -> Json:
    error = {"type": _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")}
    if code == CONTEXT_LENGTH_EXCEEDED:
        error = {"type": "invalid_request_error", "code": code}
    return {"type": "error", "error": error | {"message": message}}


def carried(signature: str) -> str:
    """The reasoning that a signature holds, or nothing if it cannot be read."""
    if signature.startswith(_UNENCRYPTED):
        with suppress(ValueError):
            data = base64.b64decode(signature.removeprefix(_UNENCRYPTED), validate=True)
            return data.decode(errors="surrogatepass")
    return signature and Seal().open(signature)
