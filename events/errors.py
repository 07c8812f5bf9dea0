"""Exceptions. A model's faults are never among them: those are events."""

CONTEXT_LENGTH_EXCEEDED = "context_length_exceeded"
"""The `code` of a `SourceError` for a prompt that is too long, as OpenAI names it."""


class UnspoolError(Exception):
    """The base of every exception that unspool raises."""


class UsageError(UnspoolError, ValueError):
    """The caller's fault: a bad argument, or a call out of order."""


class SourceError(UnspoolError):
    """A source of deltas broke: an engine failed, or a file could not be read."""

    code = "engine_error"
    """What a client is told, beside the message."""


class RequestError(UsageError):
    """A request is invalid. `field` is the path of the value at fault."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(field, problem)
        self.field = field

    def __str__(self) -> str:
        return " ".join(self.args)
