"""Requests to `/v1/chat/completions`."""

from collections.abc import Sequence
from typing import Any, Final

from unspool.events import Message, RequestError
from unspool.gateway.protocol import Ask, Protocol, read_sampling
from unspool.requests.chat_request import Json
from unspool.requests.fields import expect
from unspool.wire import ChatEncoder

MAX_CHOICES: Final = 32
_PROMPT: Final = (
    *("messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "functions"),
    *("thinking", "enable_thinking", "reasoning_effort", "thinking_effort", "chat_template_kwargs"),
    *("add_generation_prompt", "continue_final_message"),
)
_OWN: Final = ("n", "stream_options", "logprobs", "top_logprobs", "max_tokens")


class Chat(Protocol):
    name = "chat"
    path = "/v1/chat/completions"

    def __init__(self, reasoning_field: str) -> None:
        self._reasoning_field = reasoning_field

    def read(self, body: Json, model: str) -> Ask:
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
        encoder = ChatEncoder(
            model, n=n, include_usage=bool(usage), reasoning_field=self._reasoning_field
        )
        return Ask({name: body[name] for name in _PROMPT if name in body}, sampling, encoder, n)

    def respond(
        self, encoder: Any, messages: Sequence[Message], logprobs: list[list[Json]]
    ) -> Json:
        response: Json = encoder.response(*messages, logprobs=logprobs if any(logprobs) else None)
        return response
