"""Turns a request's body into what an engine is asked. It runs in a thread, whatever its size."""

import json
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

from unspool.events import RequestError
from unspool.gateway.backends import Backend, Runs
from unspool.gateway.body_limit import BodyLimit
from unspool.gateway.defaults import Defaults
from unspool.gateway.request_limits import check_limits
from unspool.requests.chat_request import Json
from unspool.requests.fields import expect, plain_copy
from unspool.wire.protocol import ClientRequest, Protocol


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

    def prepare(self, protocol: Protocol, data: bytes | bytearray) -> Prepared:
        try:
            decoded = json.loads(data, parse_constant=_no_constant)
        except RecursionError:
            raise RequestError("request", "nests too deeply") from None
        except ValueError as error:
            raise RequestError("request", f"must be JSON: {error}") from None
        check_limits(expect(decoded, dict, "request"))
        body: Json = plain_copy(decoded, "request")
        client_request = protocol.read(body, self.model)
        self.body_limit.check(len(data), client_request.chat)
        client_request = replace(client_request, chat=self.defaults.filled_in(client_request.chat))
        return Prepared(
            client_request,
            self.backend(client_request),
            expect(body.get("stream"), bool, "stream", False),
        )


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")
