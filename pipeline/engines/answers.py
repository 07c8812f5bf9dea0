"""Remembers what an engine has said about itself."""

import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio

T = TypeVar("T")


class Answers:
    """Keeps each answer and no failure. It has no lock, so any thread or event loop may use it."""

    def __init__(self, patience: float = 1) -> None:
        """For `patience` seconds others wait for a question under way. Then they ask it too."""
        self._patience = patience
        self._known: dict[str, Any] = {}
        self._awaited_until: dict[str, float] = {}

    async def get(self, question: str, ask: Callable[[], Awaitable[T]]) -> T:
        if question not in self._known:
            mine = time.monotonic() + self._patience
            until = self._awaited_until.setdefault(question, mine)
            try:
                while until is not mine and self._awaited_until.get(question) is until:
                    if time.monotonic() > until:
                        break
                    await anyio.sleep(0.01)  # an event would belong to one loop
                if question not in self._known:
                    self._known[question] = await ask()
            finally:
                if until is mine:
                    del self._awaited_until[question]
        answer: T = self._known[question]
        return answer
