"""What the readers share: the interface that the gateway sees, and the sampling options."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from unspool.events import Message, RequestError
from unspool.requests.chat_request import Json
from unspool.requests.fields import decode
from unspool.wire.encoder import Encoder
from unspool.wire.offer import Callee

_NUMBER: Final = float | int
_STOP: Final[Any] = str | list[str]
SAMPLING: Final[dict[str, Any]] = {
    **dict.fromkeys(("temperature", "top_p", "min_p", "typical_p"), _NUMBER),
    **dict.fromkeys(("frequency_penalty", "presence_penalty", "repetition_penalty"), _NUMBER),
    **dict.fromkeys(("top_k", "seed", "min_tokens", "priority"), int),
    **dict.fromkeys(("stop_token_ids", "allowed_token_ids", "bad_words"), list[Any]),
    "logit_bias": dict,
    "ignore_eos": bool,
    "cache_salt": str,
    # llama-server's own.
    **dict.fromkeys(("repeat_penalty", "dry_multiplier", "dry_base", "top_n_sigma"), _NUMBER),
    **dict.fromkeys(("dynatemp_range", "dynatemp_exponent", "mirostat_tau"), _NUMBER),
    **dict.fromkeys(("mirostat_eta", "xtc_probability", "xtc_threshold"), _NUMBER),
    **dict.fromkeys(("adaptive_target", "adaptive_decay"), _NUMBER),
    **dict.fromkeys(("id_slot", "n_cache_reuse", "n_keep", "n_discard", "min_keep"), int),
    **dict.fromkeys(("mirostat", "repeat_last_n", "dry_penalty_last_n"), int),
    **dict.fromkeys(("dry_allowed_length", "t_max_predict_ms"), int),
    "dry_sequence_breakers": list[str],
    "samplers": _STOP,
    "cache_prompt": bool,
}
"""Options that go to the engine as they are, in any protocol."""
_RANGES: Final = {
    "mirostat": (0, 2),
    **dict.fromkeys(("repeat_last_n", "dry_penalty_last_n"), (-1, 2**24)),
}
"""llama-server does not check these: it aborts, or allocates as much as it is told."""

_BUDGETS: Final = (
    *("thinking_token_budget", "max_thinking_tokens"),
    *("reasoning_budget_tokens", "thinking_budget_tokens"),
)
"""What vLLM, SGLang and llama-server call `thinking.budget_tokens`."""

_IGNORED: Final = (
    *("model", "stream", "user", "metadata", "client_metadata", "store", "service_tier"),
    *("safety_identifier", "user_profile_id", "workspace_id"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "cache_control"),
    *("verbosity", "speed", "prediction", "context_management", "inference_geo"),
)
"""Labels, and wishes about caching, style, speed or place. An answer is right without them."""
_IDLE: Final[Json] = {
    "modalities": ["text"],
    "background": False,
    "truncation": "disabled",
    "top_logprobs": 0,
    "logprobs": False,
    "mcp_servers": [],
    "function_call": "none",
}
"""Options that we lack, each with the value that asks for nothing."""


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


def read_sampling(body: Json, known: Collection[str], limit: str, stop: str | None = None) -> Json:
    """The sampling options. A field that is not one of them, and not `known`, is refused."""
    sampling: Json = {}
    for name, value in body.items():
        if value in (None, _IDLE.get(name)) or name in known or name in _IGNORED:
            continue
        if name == limit:
            if decode(value, int, name) < 1:
                raise RequestError(name, "must be at least 1")
            sampling["max_tokens"] = value
        elif name == "n_predict":  # llama-server's name for the limit, where -1 is none
            if decode(value, int, name) > 0:
                sampling.setdefault("max_tokens", value)
        elif name == stop:
            strings = [value] if isinstance(value, str) else decode(value, _STOP, name)
            if strings := [string for string in strings if string]:
                sampling["stop"] = strings
        elif name in _BUDGETS:
            sampling |= _read_budget(value, name)
        elif name in SAMPLING:
            sampling[name] = decode(value, SAMPLING[name], name)
            if (bounds := _RANGES.get(name)) and not bounds[0] <= value <= bounds[1]:
                raise RequestError(name, f"must be from {bounds[0]} to {bounds[1]}")
        else:
            raise RequestError(name, "is not supported by this server")
    thinking = body.get("thinking")
    if isinstance(thinking, dict) and thinking.get("budget_tokens") is not None:
        sampling |= _read_budget(thinking["budget_tokens"], "thinking.budget_tokens")
    return sampling


def _read_budget(value: Any, field: str) -> Json:
    if decode(value, int, field) < -1:
        raise RequestError(field, "must be at least 0, or -1 for no budget")
    return {} if value == -1 else {"thinking_budget": value}
