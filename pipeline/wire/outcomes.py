"""How a turn ends for a client: with a finish reason, or as an error."""

from collections.abc import Sequence

from msgspec.structs import replace

from unspool.events import CallAborted, Code, Message, UnspoolError
from unspool.events.stream import DROPPED, ENGINE_REASONS, STOPPED


class TurnFailed(UnspoolError):
    """A turn has no honest finish reason in the client's protocol, and must be an error there."""

    def __init__(self, message: str, code: str = "engine_error") -> None:
        super().__init__(message)
        self.code = code


def outcome(
    reason: str | None, completed: int, aborted: Sequence[CallAborted], stop: str | None = None
) -> str:
    """`stop`, `tool_calls`, `length` or `content_filter`; anything else raises `TurnFailed`."""
    is_a_stages_own = stop is not None and reason not in ENGINE_REASONS
    if reason in ("length", "repetition") or is_a_stages_own:
        return "length"
    if reason is None:
        raise TurnFailed("The stream ended without a finish reason.")
    if reason not in ("stop", "tool_calls", "content_filter"):
        raise TurnFailed(f"The engine gave up on the turn: {reason}.")
    # A client that forbade calls misses none, and an error would cost it the answer.
    codes = {c.code for c in aborted if c.reason not in (STOPPED, DROPPED)} - {Code.FORBIDDEN_CALL}
    if codes and not completed and Code.REFUSED_CALL not in codes:
        message = f"The model tried to call a tool and failed: {', '.join(sorted(codes))}."
        raise TurnFailed(message, "invalid_tool_call")
    return reason


def outcome_of(message: Message) -> str:
    calls = len(message.tool_calls)
    return outcome(message.finish_reason, calls, message.aborted_calls, message.stop)


def refusal_notice(completed: int, aborted: Sequence[CallAborted], after_text: bool) -> str:
    """What ends the answer if refusals left the turn no call. A client would retry an error."""
    refused = [] if completed else [call for call in aborted if call.code is Code.REFUSED_CALL]
    lines = dict.fromkeys(f"The call of {c.name} was refused. {c.reason}".strip() for c in refused)
    return ("\n\n" if lines and after_text else "") + "\n".join(lines)


def with_refusals(message: Message) -> Message:
    """The message as a client gets it."""
    notice = refusal_notice(len(message.tool_calls), message.aborted_calls, bool(message.content))
    return replace(message, content=message.content + notice)
