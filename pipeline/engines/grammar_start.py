"""A turn has one grammar for its first token, and another for the end of its reasoning."""

from collections.abc import Callable
from dataclasses import dataclass, field

import anyio.to_thread

from unspool.requests.chat_request import Json


@dataclass(frozen=True)
class TurnGrammar:
    """Lets an engine pick the grammar for the token at which it will start."""

    opening: str
    """What the prompt left open. A reasoning parser goes by that."""
    after_reasoning: bool
    """Where the operator says that grammars start, for an engine that cannot tell."""
    expected: Json
    """The grammar for that start."""
    make: Callable[[bool], Json | None]
    _made: dict[bool, Json | None] = field(default_factory=dict)

    async def starting(self, after_reasoning: bool | None) -> Json | None:
        if after_reasoning is None or after_reasoning == self.after_reasoning:
            return self.expected
        if after_reasoning not in self._made:
            self._made[after_reasoning] = await anyio.to_thread.run_sync(self.make, after_reasoning)
        return self._made[after_reasoning]
