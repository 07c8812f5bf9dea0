"""Remembers the ids of recent texts, since an agent sends nearly the same history on every turn."""

from array import array
from collections.abc import Callable, Sequence
from typing import Any, Final

from unspool.salted_cache import SaltedCache

_CAPACITY: Final = 32_000_000
"""Roughly in bytes: about 35 histories of 100,000 tokens."""
_ENTRY_SIZE: Final = 250


class IdCache:
    """Threads may share it, and a copy of it is empty."""

    def __init__(self, capacity: int = _CAPACITY) -> None:
        self._ids = SaltedCache[Sequence[int]](capacity)

    def __reduce__(self) -> tuple[Any, ...]:
        return IdCache, (self._ids.capacity,)

    def ids_of(self, text: str, encode: Callable[[str], list[int]]) -> Sequence[int]:
        known = self.get(text)
        return self.put(text, encode(text)) if known is None else known

    def get(self, text: str) -> Sequence[int] | None:
        return self._ids.get(text)

    def put(self, text: str, ids: list[int]) -> list[int]:
        size = _ENTRY_SIZE + len(text) * (1 if text.isascii() else 4) + len(ids) * 4
        self._ids.put(text, array("I", ids), size)
        return ids
