"""OpenAI Responses."""

import json
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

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
from unspool.wire.offer import Callee
from unspool.wire.outcomes import outcome_of, with_refusals
from unspool.wire.sealing import Seal

_PREFIXES = {
    "reasoning": "rs",
    "message": "msg",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "tool_search_call": "tsc",
}
_DELTAS = {
    "reasoning": "reasoning_text",
    "message": "output_text",
    "function_call": "function_call_arguments",
    "custom_tool_call": "custom_tool_call_input",
}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_CALLS = {
    "function": "function_call",
    "custom": "custom_tool_call",
    "tool_search": "tool_search_call",
}


@dataclass
class _Item:
    """An item of a response's output."""

    kind: str
    position: int = 0
    call: Json = field(default_factory=dict)
    parts: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.id = f"{_PREFIXES[self.kind]}_{secrets.token_hex(12)}"
        self.address: Json = {"item_id": self.id, "output_index": self.position}
        if not self.call:
            self.address["content_index"] = 0
        self.extras: Json = {"logprobs": []} if self.kind == "message" else {}

    def part(self) -> Json:
        part: Json = {"type": _DELTAS[self.kind], "text": "".join(self.parts)}
        return part | {"annotations": [], "logprobs": []} if self.kind == "message" else part

    def payload(self) -> Json:
        text = "".join(self.parts)
        if self.kind == "tool_search_call":
            return {"arguments": json.loads(text or "{}")}
        return {"input" if self.kind == "custom_tool_call" else "arguments": text}

    def item(self, status: str, seal: Seal | None = None) -> Json:
        item: Json = {"id": self.id, "type": self.kind, "status": status}
        if self.call:
            return item | self.call | self.payload()
        item["content"] = [self.part()] if self.parts else []
        if seal and self.kind == "reasoning":
            item["encrypted_content"] = seal.close("".join(self.parts))
        return item | {"role": "assistant"} if self.kind == "message" else item | {"summary": []}


class ResponsesEncoder(Encoder):
    """`echo` holds the fields of the request that a response repeats, such as `tools`.

    `callees` is for the gateway: the client's tools, by the names that the model knows.
    `encrypted_content` adds that field to reasoning, for clients that send back nothing else.
    """

    def __init__(
        self,
        model: str,
        *,
        id: str | None = None,
        created: int | None = None,
        echo: Json | None = None,
        callees: Mapping[str, Callee] | None = None,
        stream_calls: bool = False,
        encrypted_content: bool = False,
    ) -> None:
        super().__init__(stream_calls, callees)
        self.id = id or f"resp_{secrets.token_hex(12)}"
        self._head: Json = {
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            **(echo or {}),
        }
        self._head |= {"id": self.id, "object": "response", "model": model, "store": False}
        self._head["created_at"] = int(time.time()) if created is None else created
        self._seal = Seal() if encrypted_content else None
        self._sequence = self._items = 0
        self._text: _Item | None = None
        self._calls: dict[int, _Item] = {}
        self._output: list[Json] = []

    def empty_events(self) -> list[Json]:
        return [self._event("in_progress", response=self._response("in_progress", []))]

    def frame_events(self, frame: Frame, choice: int) -> list[Json]:
        out: list[Json] = []
        if not self._sequence:
            for name in ("created", "in_progress"):
                out.append(self._event(name, response=self._response("in_progress", [])))
        for event in frame:
            if isinstance(event, ChannelDelta) and event.channel == REFUSAL:
                event = ContentDelta(event.text)
            if isinstance(event, ReasoningDelta | ContentDelta):
                kind = "message" if isinstance(event, ContentDelta) else "reasoning"
                if self._text is None or self._text.kind != kind:
                    self._text = self._open(kind, {}, out)
                self._write(self._text, event.text, out)
            elif isinstance(event, CallStart):
                self._calls[event.index] = self._open(*self._call(event.id, event.name), out)
            elif isinstance(event, ArgumentsDelta):
                self._write(self._calls[event.index], event.text, out)
            elif isinstance(event, CallEnd):
                item = self._calls.pop(event.index)
                item.parts = [event.arguments]
                self._close(item, "completed", out)
        return out

    def closing_events(self, reason: str) -> list[Json]:
        [gate] = self._gates
        out = self._close_all("incomplete" if reason in _INCOMPLETE else "completed")
        response = self._final(reason, self._output, gate.usage)
        return [*out, self._event(response["status"], response=response)]

    def error_events(self, message: str, code: str) -> list[Json]:
        out = self._close_all("incomplete")
        error = {
            "code": code if code == CONTEXT_LENGTH_EXCEEDED else "server_error",
            "message": message,
        }
        response = self._response("failed", self._output) | {"error": error}
        return [*out, self._event("failed", response=response)]

    def response(self, message: Message) -> Json:
        """The unstreamed response. May raise `TurnFailed`."""
        reason = outcome_of(message)
        answer = with_refusals(message).content + message.channels.get(REFUSAL, "")
        texts = ("reasoning", message.reasoning), ("message", answer)
        items = [_Item(kind, parts=[text]) for kind, text in texts if text]
        for call in message.tool_calls:
            kind, fields = self._call(call.id, call.name)
            items.append(_Item(kind, 0, fields, [self._callees.payload(call.name, call.arguments)]))
        output = [item.item("completed", self._seal) for item in items]
        if reason in _INCOMPLETE and output and not (message.tool_calls or message.aborted_calls):
            output[-1]["status"] = "incomplete"
        return self._final(reason, output, message.usage)

    def _call(self, id: str, name: str) -> tuple[str, Json]:
        """The type of a call's item, and the fields that say what it calls."""
        callee = self._callees[name]
        fields = {"execution": "client"} if callee.kind == "tool_search" else {"name": callee.name}
        if callee.namespace is not None:
            fields["namespace"] = callee.namespace
        return _CALLS[callee.kind], {"call_id": id, **fields}

    def _open(self, kind: str, call: Json, out: list[Json]) -> _Item:
        if self._text is not None:
            self._close(self._text, "completed", out)
            self._text = None
        item = _Item(kind, self._items, call)
        self._items += 1
        added = item.item("in_progress")
        out.append(self._event("output_item.added", output_index=item.position, item=added))
        if kind == "message":
            out.append(self._event("content_part.added", **item.address, part=item.part()))
        return item

    def _write(self, item: _Item, text: str, out: list[Json]) -> None:
        item.parts.append(text)
        if name := _DELTAS.get(item.kind):
            out.append(self._event(f"{name}.delta", **item.address, delta=text, **item.extras))

    def _close(self, item: _Item, status: str, out: list[Json]) -> None:
        done, text = f"{_DELTAS.get(item.kind)}.done", "".join(item.parts)
        if item.kind == "custom_tool_call":
            out.append(self._event(done, **item.address, input=text))
        elif item.kind == "function_call":
            out.append(self._event(done, **item.address, name=item.call["name"], arguments=text))
        elif not item.call:
            out.append(self._event(done, **item.address, text=text, **item.extras))
        if item.kind == "message":
            out.append(self._event("content_part.done", **item.address, part=item.part()))
        closed = item.item(status, self._seal)
        out.append(self._event("output_item.done", output_index=item.position, item=closed))
        self._output.append(closed)

    def _close_all(self, status: str) -> list[Json]:
        """A call that is still open stays so, since Codex runs one that is closed as incomplete."""
        out = self.frame_events([], 0)
        if self._text is not None:
            self._close(self._text, status, out)
        return out

    def _event(self, kind: str, /, **fields: object) -> Json:
        self._sequence += 1
        return {"type": f"response.{kind}", "sequence_number": self._sequence - 1, **fields}

    def _response(self, status: str, output: list[Json]) -> Json:
        return self._head | {
            "status": status,
            "output": output,
            "error": None,
            "incomplete_details": None,
        }

    def _final(self, reason: str, output: list[Json], usage: Usage | None) -> Json:
        response = self._response("incomplete" if reason in _INCOMPLETE else "completed", output)
        if reason in _INCOMPLETE:
            response["incomplete_details"] = {"reason": _INCOMPLETE[reason]}
        usage = usage or Usage()
        prompt, completion = usage.prompt_tokens or 0, usage.completion_tokens or 0
        response["usage"] = {
            "input_tokens": prompt,
            "input_tokens_details": {
                "cached_tokens": usage.cached_tokens or 0,
                "cache_write_tokens": 0,
            },
            "output_tokens": completion,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
            "total_tokens": prompt + completion,
        }
        return response
