"""Turns a request's body into what an engine is asked. It runs in a thread, whatever its size."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

from unspool.events import RequestError, UsageError
from unspool.gateway.backends import Backend, Runs
from unspool.gateway.body_limit import BodyLimit
from unspool.gateway.request_limits import check_limits
from unspool.prompts.probing.thinking_controls import RANKS
from unspool.prompts.time_limit import time_limit
from unspool.requests.chat_body import read_thinking
from unspool.requests.chat_request import Json
from unspool.requests.fields import decode, plain_copy
from unspool.wire.protocol import ClientRequest, Protocol

_ON_THINKING: tuple[str, ...] = (
    "thinking",
    "enable_thinking",
    "thinking_effort",
    "reasoning_effort",
)
_OPTIONS = "chat_template_kwargs"


class Defaults:
    """What the operator chose for requests that do not say."""

    def __init__(self, effort: str | None, template_options: Mapping[str, Any] | None) -> None:
        if effort is not None and effort not in (words := dict.fromkeys(["none", *RANKS])):
            raise UsageError(f"effort must be one of {', '.join(words)}, not {effort!r}")
        try:
            given = plain_copy(template_options or {}, "template_options")
            options = decode(given, dict, "template_options")
            self._options: Json = options | ({"reasoning_effort": effort} if effort else {})
            read_thinking(self._options, {})
        except RequestError as error:
            raise UsageError(str(error)) from None

    def filled_in(self, chat: Json) -> Json:
        """The request wins, in whichever field it speaks of thinking."""
        if not self._options:
            return chat
        own = {} if chat.get(_OPTIONS) is None else decode(chat[_OPTIONS], dict, _OPTIONS)
        thinking, effort = read_thinking(own, chat)
        options = self._options
        if effort is not None or thinking is False:
            overruled = _ON_THINKING
        elif thinking:
            overruled = tuple(name for name in _ON_THINKING if options.get(name) in (False, "none"))
        else:
            overruled = ()
        kept = {name: value for name, value in options.items() if name not in overruled}
        return chat | {_OPTIONS: kept | own}


class Prepared(NamedTuple):
    client_request: ClientRequest
    runs: Runs
    streaming: bool


@dataclass(frozen=True)
class Preparer:
    model: str
    backend: Backend
    body_limit: BodyLimit
    defaults: Defaults
    render_timeout: float

    def prepare(
        self, protocol: Protocol, data: bytes | bytearray, client_left: Callable[[], bool]
    ) -> Prepared:
        try:
            # Other threads can run only while a hook does.
            decoded = json.loads(data, parse_constant=_no_constant, object_hook=lambda read: read)
        except RecursionError:
            raise RequestError("request", "nests too deeply") from None
        except ValueError as error:
            raise RequestError("request", f"must be JSON: {error}") from None
        check_limits(decode(decoded, dict, "request"))
        body: Json = plain_copy(decoded, "request")
        client_request = protocol.read(body, self.model)
        self.body_limit.check(len(data), client_request.chat)
        client_request = replace(client_request, chat=self.defaults.filled_in(client_request.chat))
        streaming = body.get("stream") is not None and decode(body["stream"], bool, "stream")
        with time_limit(self.render_timeout, client_left):
            return Prepared(client_request, self.backend(client_request), streaming)


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")
