"""What a request lets the model call."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Final

from unspool.stages.calls.schema import Kinds, argument_kinds


@dataclass(frozen=True, slots=True)
class Toolbox:
    schemas: Mapping[str, Any]
    """Each declared tool's `parameters`, by name."""
    offered: frozenset[str] | None = None
    """The names that may be called; None if the tools are not known."""
    forbidden: bool = False
    """`tool_choice` is "none"."""

    def kinds(self, tool: str, key: str) -> Kinds:
        return argument_kinds(self.schemas.get(tool), key)

    def names(self) -> Iterable[str]:
        return self.schemas if self.offered is None else self.offered


UNKNOWN_TOOLS: Final = Toolbox({})
