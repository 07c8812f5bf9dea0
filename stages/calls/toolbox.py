"""What a request lets the model call."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from unspool.stages.calls.schema import ANYTHING, read_schema, simple_kinds
from unspool.stages.calls.shapes import Kinds, Schema


@dataclass(frozen=True, slots=True)
class Toolbox:
    schemas: Mapping[str, Any]
    """Each declared tool's `parameters`, by name."""
    offered: frozenset[str] | None = None
    """The names that may be called; None if the tools are not known."""
    forbidden: bool = False
    """`tool_choice` is "none"."""
    _read: dict[str, Schema] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # What has been read is keyed by the ids of objects, which a copy does not share.
        return Toolbox, (self.schemas, self.offered, self.forbidden)

    def schema(self, tool: str) -> Schema:
        """A tool's parameters, read on first use. Those of an unknown tool demand nothing."""
        if tool not in self._read and tool in self.schemas:
            self._read[tool] = read_schema(self.schemas[tool])
        return self._read.get(tool, ANYTHING)

    def kinds(self, tool: str, key: str) -> Kinds:
        return simple_kinds(self.schemas.get(tool), key) or self.schema(tool).member(key).kinds

    def keys(self, tool: str) -> Collection[str]:
        return self.schema(tool).keys.keys()

    def required(self, tool: str) -> Collection[str]:
        return self.schema(tool).required

    def allows(self, tool: str) -> bool:
        return not self.forbidden and (self.offered is None or tool in self.offered)

    def names(self) -> Iterable[str]:
        """All that are known, allowed or not, so that no name is taken for a slip of another."""
        return self.schemas if self.offered is None else self.offered | self.schemas.keys()


UNKNOWN_TOOLS: Final = Toolbox({})
