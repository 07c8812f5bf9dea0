"""Requests to `/v1/chat/completions`."""

from collections.abc import Sequence
from typing import Any, Final

from msgspec import Struct

from unspool.events import Message, RequestError
from unspool.requests.chat_request import Json
from unspool.requests.fields import decode
from unspool.wire.chat_writer import ChatEncoder
from unspool.wire.offer import Callee, Offer, name_of
from unspool.wire.protocol import ClientRequest, Protocol, read_sampling

MAX_CHOICES: Final = 32
_PROMPT: Final = (
    *("messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "functions"),
    *("thinking", "enable_thinking", "reasoning_effort", "thinking_effort", "chat_template_kwargs"),
    *("add_generation_prompt", "continue_final_message", "documents"),
)
_TOOLS: Final = ("function", "custom")
_OWN: Final = ("n", "stream_options", "logprobs", "top_logprobs", "max_tokens")


class _Message(Struct):
    tool_calls: list[Json] | None = None


class _Body(Struct):
    messages: list[_Message]
    tools: list[Json] = []
    n: int = 1
    logprobs: bool = False
    top_logprobs: int = 0
    stream_options: Json = {}


class Chat(Protocol):
    name = "chat"
    path = "/v1/chat/completions"

    def __init__(self, reasoning_field: str, stream_calls: bool = False) -> None:
        super().__init__(stream_calls)
        self._reasoning_field = reasoning_field

    def read(self, body: Json, model: str) -> ClientRequest:
        limit = (
            "max_tokens" if body.get("max_completion_tokens") is None else "max_completion_tokens"
        )
        known = [name for name in (*_PROMPT, *_OWN) if name != limit]
        sampling = read_sampling(body, known, limit, "stop")
        fields = decode(body, _Body, "request")
        if fields.logprobs:
            sampling["logprobs"] = fields.top_logprobs
        elif fields.top_logprobs:
            raise RequestError("top_logprobs", "needs logprobs to be true")
        if not 1 <= fields.n <= MAX_CHOICES:
            raise RequestError("n", f"must be from 1 to {MAX_CHOICES}")
        chat: Json = {name: body[name] for name in _PROMPT if name in body}
        custom = _flatten_tools(chat, fields)
        encoder = ChatEncoder(
            model,
            n=fields.n,
            include_usage=bool(fields.stream_options.get("include_usage")),
            reasoning_field=self._reasoning_field,
            stream_calls=self._stream_calls,
            callees=custom,
        )
        return ClientRequest(chat, sampling, encoder, fields.n, custom)

    def respond(
        self, encoder: Any, messages: Sequence[Message], logprobs: list[list[Json]]
    ) -> Json:
        response: Json = encoder.response(*messages, logprobs=logprobs if any(logprobs) else None)
        return response


def _flatten_tools(chat: Json, fields: _Body) -> dict[str, Callee]:
    """Rewrite custom tools and their calls as functions, and give those tools."""
    offer = Offer()
    for i, message in enumerate(fields.messages):
        for j, call in enumerate(message.tool_calls or ()):
            if call.get("type") == "custom":
                at = f"messages[{i}].tool_calls[{j}].custom"
                flat = offer.past_custom_call(
                    decode(call.get("custom"), dict, at), call.get("id"), at
                )
                chat["messages"][i]["tool_calls"][j] = flat
    if all(tool.get("type", "function") == "function" for tool in fields.tools):
        return {}  # they reach the prompt just as the client wrote them
    for i, tool in enumerate(fields.tools):
        kind = tool.get("type", "function")
        if kind in _TOOLS:
            if kind not in tool and "name" not in tool:
                raise RequestError(f"tools[{i}].type", f'is "{kind}", so it needs that field')
            at, inner = f"tools[{i}].{kind}", tool.get(kind, tool)
            offer.declare(Callee(name_of(inner, at), kind=kind), inner, "parameters", at)
        else:
            offer.leave_out(kind, _TOOLS, f"tools[{i}]")
    chat["tool_choice"] = offer.choice(chat.get("tool_choice"))
    chat["tools"] = offer.functions()
    return {name: callee for name, callee in offer.callees.items() if callee.kind == "custom"}
