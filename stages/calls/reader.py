"""Readers know call syntax. They leave policy to the drainer."""

from abc import ABC, abstractmethod
from typing import Literal

from unspool.events import Code, Diagnostic, Marker
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.limits import Limits

Flow = Literal["verbatim", "escaped"] | None


class BadCall(Exception):
    """The call cannot be delivered. `message` holds none of the model's text."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message


def over_limit(name: str, value: int) -> BadCall:
    return BadCall(Code.LIMIT_EXCEEDED, f"The call went past the limit {name}={value}.")


def malformed(message: str) -> BadCall:
    return BadCall(Code.MALFORMED_CALL, message)


class Reader(ABC):
    """Reads one call. Each method returns the next fragment of the arguments, which may be "".

    Only `marker` and `close` raise `BadCall`, so that a call fails at the same character however
    its text was cut.
    """

    def __init__(self, tools: Toolbox, limits: Limits) -> None:
        self.tools, self.limits = tools, limits
        self.name: str | None = None
        """Set as soon as the call can be announced."""
        self.id = ""
        """The model's own id for the call, if it gave one."""
        self.tentative = False
        """The text may yet turn out to be no call. If it fails now, it is content."""
        self.flow: Flow = None
        """Set while text up to the next marker is its own fragment, as it is or escaped."""
        self.notes: list[Diagnostic] = []
        """Slips that were tolerated. The drainer empties it."""

    @property
    def whole(self) -> bool:
        """Whether the arguments are known to be complete, even with no closing marker."""
        return False

    def open(self, marker: Marker) -> None:  # noqa: B027
        """See the marker that opens the call."""

    @abstractmethod
    def text(self, text: str, channel: str) -> str: ...

    @abstractmethod
    def marker(self, marker: Marker) -> str:
        """Read a marker inside the call, or the one that closes it."""

    @abstractmethod
    def close(self) -> str:
        """The last fragment, which holds the closing brace."""
