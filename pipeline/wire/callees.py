"""A model knows only functions with flat names. This turns its calls back into the client's."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final, Literal

from unspool.wire.outcomes import TurnFailed

INPUT: Final = "input"
"""The one parameter of the function that stands for a custom tool."""


@dataclass(frozen=True)
class Callee:
    """A tool as the client declared it."""

    name: str
    namespace: str | None = None
    kind: Literal["function", "custom", "tool_search"] = "function"


class Callees:
    """The tools of one response, by the names that the model knows."""

    def __init__(self, by_name: Mapping[str, Callee]) -> None:
        self._by_name = by_name

    def __getitem__(self, name: str) -> Callee:
        return self._by_name.get(name) or Callee(name)

    def payload(self, name: str, arguments: str) -> str:
        """A function's arguments, or a custom tool's raw input. May raise `TurnFailed`."""
        kind = self[name].kind
        if kind == "function":
            return arguments
        try:
            values = json.loads(arguments)
        except ValueError:
            values = None
        if isinstance(values, dict):
            if kind == "tool_search":
                return arguments
            # Whatever the model named its only argument, it can only be the input.
            if len(values) == 1 and isinstance(text := next(iter(values.values())), str):
                return text
        message = f"The model called {name} with arguments that it does not take."
        raise TurnFailed(message, "invalid_tool_call")
