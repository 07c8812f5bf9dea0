"""A reader knows one shape of call, and turns it into JSON. It leaves policy to the drainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias

import msgspec

from unspool.events import Code, Diagnostic, Marker
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.limits import Limits


class Header(msgspec.Struct, frozen=True):
    """What a call's header says. `recovered` means that the name had to be guessed."""

    name: str
    id: str = ""
    recovered: bool = False
    slip: Diagnostic | None = None
    """What else was irregular in it."""


class Key(msgspec.Struct, frozen=True):
    """An argument's name, and what says how to read its value."""

    name: str
    typing: Literal["string", "json", "schema"] = "schema"
    slip: Diagnostic | None = None
    """What was irregular in it."""


ReadHeader: TypeAlias = Callable[[str, Toolbox], Header | None]
ReadKey: TypeAlias = Callable[[str], Key | None]

Found: TypeAlias = Iterator[Header | str | Diagnostic]
"""What a reader made out: the call's header, fragments of its arguments, and slips."""

Spell: TypeAlias = Callable[[str], str]
"""Turns a piece of text into its fragment of the arguments."""


def withheld(text: str) -> str:
    return ""


class BadCall(Exception):
    """The call cannot be delivered. `message` holds none of the model's text."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message


def over_limit(name: str, value: int) -> BadCall:
    return BadCall(Code.LIMIT_EXCEEDED, f"The call went past the limit {name}={value}.")


def malformed(message: str) -> BadCall:
    return BadCall(Code.MALFORMED_CALL, message)


def dropped(marker: Marker) -> Diagnostic:
    return Diagnostic(
        Code.MISPLACED_MARKER, "A marker was doubled, or closed nothing.", marker.text
    )


class Reader(ABC):
    """Reads one call.

    Only `marker` and `close` raise `BadCall`, so that a call fails at the same character however
    its text was cut.
    """

    unannounced = False
    """No marker opened the call. Until it has a header, it may turn out to be content."""

    @property
    @abstractmethod
    def whole(self) -> bool:
        """Whether the arguments are known to be complete, even with no closing marker."""

    @abstractmethod
    def text(self, text: str, channel: str) -> str:
        """The next fragment of the arguments, which may be empty."""

    def spelling(self, channel: str) -> Spell | None:
        """What `text` will give until the next marker, if that depends on each piece alone."""
        return None

    @abstractmethod
    def marker(self, marker: Marker) -> Found:
        """Read a marker inside the call, or the one that closes it."""

    @abstractmethod
    def close(self) -> Found:
        """The rest of the arguments, which holds their closing brace."""


MakeReader: TypeAlias = Callable[[Toolbox, Limits, Marker], Reader]
"""Is given the marker that opens the call."""


def header_from(text: str, read_header: ReadHeader, tools: Toolbox) -> Header:
    header = read_header(text, tools)
    if header is None:
        raise malformed("The call's header names no tool.")
    name = header.name
    if len(name) > 2 and name[0] == name[-1] in "\"'" and name not in tools.names():
        header = Header(name[1:-1], header.id, recovered=True)
    # Some prompts list a tool as the namespace `name.*`, which the model fills in with the name.
    half = name[: len(name) // 2]
    if name == f"{half}.{half}" and name not in tools.schemas and half in tools.names():
        header = Header(half, header.id, recovered=True)
    if header.recovered:
        message = "The call's header was mangled, and had one reading."
        return Header(header.name, header.id, True, Diagnostic(Code.RECOVERED_NAME, message, text))
    return header
