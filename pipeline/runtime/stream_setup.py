"""Everything that decides a parse, as data: a recording stores it and replays from it."""

from typing import Any

import msgspec

from unspool.stages.calls.outbox import CallMode
from unspool.stages.limits import DEFAULT_LIMITS, Limits
from unspool.syntax.sides import Opening


class Setup(msgspec.Struct, frozen=True):
    format: str
    model: str
    opening: Opening
    dialect: str | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] = "auto"
    calls: CallMode = "incremental"
    constrained: bool = False
    limits: Limits = DEFAULT_LIMITS
    unregistered: bool = False
    """The format is a variant that kept another's name, so the name cannot bring it back."""
