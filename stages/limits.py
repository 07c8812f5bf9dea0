"""Bounds on what one stream may make the stages hold."""

from typing import Final

import msgspec

from unspool.events import UsageError

HELD_WHITESPACE: Final = 1024
"""The longest run of whitespace that may stand between two markers of one call."""


class Limits(msgspec.Struct, frozen=True):
    """Past a limit the call is aborted, with a diagnostic that names it, and the stream goes on."""

    call_chars: int = 8_000_000
    """One call as the model wrote it, and so any buffered value."""
    header_chars: int = 4096
    """A call's header, or an argument's key."""
    nesting: int = 128
    """Objects and arrays within one another, the arguments object included."""
    calls: int = 1024
    """Calls in one turn."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if type(value) is not int or value < 1:
                raise UsageError(f"limits.{name} must be a positive integer, not {value!r}")
        if self.nesting > 512:
            raise UsageError("limits.nesting must be at most 512: JSON decoders recurse")


DEFAULT_LIMITS: Final = Limits()
