"""What a client is told when its request fails."""

from unspool.events import RequestError, SourceError
from unspool.recordings.chunks import EngineError
from unspool.runtime.logs import host_logger
from unspool.wire import TurnFailed

_PASSED_ON = {400: 400, 413: 400, 422: 400, 429: 429, 503: 503, 504: 504}
"""An engine's statuses that concern the client. Its 401 or 404 is the operator's fault."""


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def describe(error: Exception) -> tuple[int, str, str | None, str | None]:
    """An error's status, message, field and code."""
    if isinstance(error, RequestError):
        return 400, str(error), error.field, None
    if isinstance(error, Refusal):
        return error.status, str(error), None, None
    if isinstance(error, TurnFailed):
        return 502, str(error), None, error.code
    if isinstance(error, SourceError):
        status = _PASSED_ON.get(error.status, 502) if isinstance(error, EngineError) else 502
        return status, str(error), None, error.code
    if (logger := host_logger()) is not None:
        logger.error("request failed", exc_info=error)
    return 500, "The request failed on the server.", None, "server_error"
