"""How a turn ends for a client: with a finish reason, or as an error."""

from collections.abc import Iterable

from unspool.events import CallAborted, Code, Message, UnspoolError
from unspool.events.stream import STOPPED


class TurnFailed(UnspoolError):
    """A turn has no honest finish reason in the client's protocol, and must be an error there."""

    def __init__(self, message: str, code: str = "engine_error") -> None:
        super().__init__(message)
        self.code = code


def outcome(reason: str | None, completed: int, aborted: Iterable[CallAborted]) -> str:
    """`stop`, `tool_calls`, `length` or `content_filter`; anything else raises `TurnFailed`."""
    if reason in ("length", "repetition"):
        return "length"
    if reason is None:
        raise TurnFailed("The stream ended without a finish reason.")
    if reason not in ("stop", "tool_calls", "content_filter"):
        raise TurnFailed(f"The engine gave up on the turn: {reason}.")
    # A client that forbade calls misses none, and an error would cost it the answer.
    codes = sorted({c.code for c in aborted if c.reason != STOPPED} - {Code.FORBIDDEN_CALL})
    if codes and not completed:
        message = f"The model tried to call a tool and failed: {', '.join(codes)}."
        raise TurnFailed(message, "invalid_tool_call")
    return reason


def outcome_of(message: Message) -> str:
    return outcome(message.finish_reason, len(message.tool_calls), message.aborted_calls)
