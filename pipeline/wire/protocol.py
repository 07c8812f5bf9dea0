"""What the gateway needs to know of a client protocol."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unspool.events import Message
from unspool.requests.chat_request import Json
from unspool.wire.callees import Callee
from unspool.wire.encoder import Encoder


@dataclass(frozen=True)
class ClientRequest:
    """A request in any protocol, as a chat body and the options that concern the engine."""

    chat: Json
    sampling: Json
    encoder: Encoder
    n: int = 1
    callees: Mapping[str, Callee] | None = None
    """The client's tools by the names that the model knows, if they may not all be functions."""


class Protocol(ABC):
    name: str
    path: str

    def __init__(self, stream_calls: bool = False) -> None:
        self._stream_calls = stream_calls

    @abstractmethod
    def read(self, body: Json, model: str) -> ClientRequest: ...

    def respond(
        self, encoder: Any, messages: Sequence[Message], logprobs: list[list[Json]]
    ) -> Json:
        response: Json = encoder.response(messages[0])
        return response

    def error(self, status: int, message: str, field: str | None, code: str | None) -> Json:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": field, "code": code}}
