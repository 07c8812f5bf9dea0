"""What a client is told when its request fails, and what the operator's log says about it."""

import os
import re
import traceback
from typing import Final, NamedTuple

from starlette.requests import Request
from starlette.responses import JSONResponse

from unspool.chunks import EngineError
from unspool.engines.credentials import HIDDEN, Secrets
from unspool.events import RequestError, SourceError
from unspool.requests.chat_request import to_json
from unspool.runtime.logs import host_logger
from unspool.wire import TurnFailed
from unspool.wire.messages_reader import Messages
from unspool.wire.responses_reader import Responses

_PASSED_ON = {400: 400, 413: 400, 422: 400, 429: 429, 503: 503, 504: 504}
"""An engine's statuses that concern the client. Its 401 or 404 is the operator's fault."""


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


_MAX_LOGGED: Final = 300
_QUOTATION: Final = re.compile(r"""(?<!\w)['"`]|: """)
_WORD: Final = re.compile(
    r"(?P<data>(?:\\u\w{4}|\\x\w\w)+|\d+(?:, ?\d+){2,})|\\[nrt]|(?P<word>\w+)"
)
_PLAIN_WORDS: Final = frozenset(
    re.findall(
        r"\w+",
        "a an the is are was be not no of to in on at for and or out too long many error failed "
        "invalid engine model memory cuda context length maximum token tokens request key "
        "connection refused reset closed timeout does exist found unauthorized",
    )
)
"""Words of engines' errors that say nothing about a user, though any long history holds them."""


class Description(NamedTuple):
    status: int
    message: str
    field: str | None
    code: str | None


def describe(error: Exception, secrets: Secrets) -> Description:
    if isinstance(error, RequestError):
        return Description(400, str(error), error.field, None)
    if isinstance(error, Refusal):
        return Description(error.status, str(error), None, None)
    if isinstance(error, TurnFailed | SourceError):
        status = _PASSED_ON.get(error.status, 502) if isinstance(error, EngineError) else 502
        return Description(status, secrets.for_client(str(error)), None, error.code)
    return Description(500, "The request failed on the server.", None, "server_error")


def error_response(request: Request, status: int, message: str) -> JSONResponse:
    """A refusal that no protocol's endpoint makes, in the shape that its client reads."""
    is_anthropic = "anthropic-version" in request.headers or Messages.path in request.scope["path"]
    protocol = Messages() if is_anthropic else Responses()
    return JSONResponse(protocol.error(status, message, None, None), status)


def log_failure(error: Exception, secrets: Secrets, request: object, **fields: object) -> None:
    """One line that says why, with no key and none of the text of `request`."""
    if (logger := host_logger()) is None:
        return
    message = secrets.without_keys(str(error))
    if isinstance(error, RequestError | Refusal):
        reason = _QUOTATION.split(message)[0] if isinstance(error, RequestError) else message
        logger.warning("request refused", **fields, reason=reason[:_MAX_LOGGED].strip())
    elif isinstance(error, TurnFailed | SourceError):
        if isinstance(error, EngineError):
            fields["engine_status"] = error.status
        event = "turn failed" if isinstance(error, TurnFailed) else "engine failed"
        logger.error(event, **fields, cause=without_echo(message, request), **root_cause(error))
    else:
        logger.error(
            "request failed",
            **fields,
            cause=type(error).__name__,  # its message may quote anything
            traceback="".join(traceback.format_tb(error.__traceback__, limit=-10)),
        )


def without_echo(message: str, request: object) -> str:
    """A message whose quoted part, after the first colon, has lost the words of the request."""
    ours, colon, quoted = message[:_MAX_LOGGED].partition(": ")
    text = to_json(request) if quoted else b""

    def shown(found: re.Match[str]) -> str:
        word = found["word"]
        echoed = word and word.lower() not in _PLAIN_WORDS and word.encode() in text
        return HIDDEN if echoed or found["data"] else found[0]

    return ours + colon + _WORD.sub(shown, quoted)


def root_cause(error: BaseException) -> dict[str, str]:
    """A log field that names what lies under an error, such as a refused connection."""
    root = error
    for _ in range(10):
        root = root.__cause__ or root.__context__ or root
    if root is error:
        return {}
    number = root.errno if isinstance(root, OSError) else None
    detail = f": {os.strerror(number)}" if number and number > 0 else ""
    return {"root_cause": type(root).__name__ + detail}
