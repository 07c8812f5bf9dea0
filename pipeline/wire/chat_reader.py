"""Requests to `/v1/chat/completions`."""

from collections.abc import Sequence
from typing import Any, Final

from unspool.events import Message, RequestError
from unspool.requests.chat_request import Json
from unspool.requests.fields import expect
from unspool.wire import ChatEncoder
from unspool.wire.offer import Callee, Offer, name_of
from unspool.wire.protocol import ClientRequest, Protocol, read_sampling

MAX_CHOICES: Final = 32
_PROMPT: Final = (
    *("messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "functions"),
    *("thinking", "enable_thinking", "reasoning_effort", "thinking_effort", "chat_template_kwargs"),
    *("add_generation_prompt", "continue_final_message"),
)
_TOOLS: Final = ("function", "custom")
_OWN: Final = ("n", "stream_options", "logprobs", "top_logprobs", "max_tokens")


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
        alternatives = expect(body.get("top_logprobs"), int, "top_logprobs", 0)
        if expect(body.get("logprobs"), bool, "logprobs", False):
            sampling["logprobs"] = alternatives
        elif alternatives:
            raise RequestError("top_logprobs", "needs logprobs to be true")
        n = expect(body.get("n"), int, "n", 1)
        if not 1 <= n <= MAX_CHOICES:
            raise RequestError("n", f"must be from 1 to {MAX_CHOICES}")
        usage = expect(body.get("stream_options"), dict, "stream_options", {}).get("include_usage")
        chat: Json = {name: body[name] for name in _PROMPT if name in body}
        custom = _flatten_tools(chat)
        encoder = ChatEncoder(
            model,
            n=n,
            include_usage=bool(usage),
            reasoning_field=self._reasoning_field,
            stream_calls=self._stream_calls,
            callees=custom,
        )
        return ClientRequest(chat, sampling, encoder, n, custom)

    def respond(
        self, encoder: Any, messages: Sequence[Message], logprobs: list[list[Json]]
    ) -> Json:
        response: Json = encoder.response(*messages, logprobs=logprobs if any(logprobs) else None)
        return response


def _flatten_tools(chat: Json) -> dict[str, Callee]:
    """Rewrite custom tools and their calls as functions, and give those tools."""
    offer = Offer()
    for i, message in enumerate(expect(chat.get("messages"), list, "messages")):
        field = f"messages[{i}].tool_calls"
        calls = expect(expect(message, dict, f"messages[{i}]").get("tool_calls"), list, field, [])
        for j, call in enumerate(calls):
            if expect(call, dict, f"{field}[{j}]").get("type") == "custom":
                at = f"{field}[{j}].custom"
                custom = expect(call.get("custom"), dict, at)
                calls[j] = offer.past_custom_call(custom, call.get("id"), at)
    tools = expect(chat.get("tools"), list, "tools", [])
    kinds = [expect(t, dict, f"tools[{i}]").get("type", "function") for i, t in enumerate(tools)]
    if all(kind == "function" for kind in kinds):
        return {}  # they reach the prompt just as the client wrote them
    for i, (kind, tool) in enumerate(zip(kinds, tools, strict=True)):
        if kind in _TOOLS:
            if kind not in tool and "name" not in tool:
                raise RequestError(f"tools[{i}].type", f'is "{kind}", so it needs that field')
            at = f"tools[{i}].{kind}"
            fields = expect(tool.get(kind, tool), dict, at)
            offer.declare(Callee(name_of(fields, at), kind=kind), fields, "parameters", at)
        else:
            offer.leave_out(kind, _TOOLS, f"tools[{i}]")
    chat["tool_choice"] = offer.choice(chat.get("tool_choice"))
    chat["tools"] = offer.functions()
    return {name: callee for name, callee in offer.callees.items() if callee.kind == "custom"}
