"""OpenAI Chat Completions, for a request that has custom tools."""

from collections.abc import Mapping, Sequence
from typing import Any

from unspool.events import Frame, Message
from unspool.requests.chat_request import Json
from unspool.wire.callees import Callee, Callees
from unspool.wire.chat import ChatEncoder
from unspool.wire.encoder import TurnFailed


class CustomToolsChatEncoder(ChatEncoder):
    def __init__(self, model: str, callees: Mapping[str, Callee], n: int, **options: Any) -> None:
        super().__init__(model, n=n, **options)
        self._callees = [Callees(callees) for _ in range(n)]

    def feed(self, frame: Frame, choice: int = 0) -> list[Json]:
        try:
            chunks = super().feed(self._callees[choice].convert(frame), choice)
        except TurnFailed as failure:
            return self.fail(str(failure), failure.code)
        for chunk in chunks:
            for entry in chunk.get("choices", ()):
                for call in self._custom_calls(entry["delta"]):
                    _respell(call, call["function"]["arguments"])
        return chunks

    def response(self, *messages: Message, logprobs: Sequence[list[Json]] | None = None) -> Json:
        response = super().response(*messages, logprobs=logprobs)
        for callees, entry in zip(self._callees, response["choices"], strict=True):
            for call in self._custom_calls(entry["message"]):
                function = call["function"]
                _respell(call, callees.payload(function["name"], function["arguments"]))
        return response

    def _custom_calls(self, message: Json) -> list[Json]:
        calls, callees = message.get("tool_calls") or (), self._callees[0]
        return [c for c in calls if callees[c["function"].get("name", "")].kind == "custom"]


def _respell(call: Json, text: str) -> None:
    call |= {"type": "custom", "custom": {"name": call.pop("function")["name"], "input": text}}
