"""Remembers the ids of recent texts, since an agent sends nearly the same history on every turn."""

import threading
from array import array
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, Final

_CAPACITY: Final = 32_000_000
"""Roughly in bytes: about 35 histories of 100,000 tokens."""
_ENTRY_SIZE: Final = 250


class IdCache:
    """Drops what was used longest ago. Threads may share it, and a copy of it is empty."""

    def __init__(self, capacity: int = _CAPACITY) -> None:
        self._capacity, self._size = capacity, 0
        self._ids: OrderedDict[str, array[int]] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return IdCache, (self._capacity,)

    def ids_of(self, text: str, encode: Callable[[str], list[int]]) -> Sequence[int]:
        with self._lock:
            if (known := self._ids.get(text)) is not None:
                self._ids.move_to_end(text)
                return known
        ids = encode(text)
        packed = array("I", ids)
        # One huge text must not push out all the rest.
        if (size := _size_of(text, packed)) <= self._capacity // 4:
            with self._lock:
                self._size += size if self._ids.setdefault(text, packed) is packed else 0
                while self._size > self._capacity:
                    self._size -= _size_of(*self._ids.popitem(last=False))
        return ids


def _size_of(text: str, ids: "array[int]") -> int:
    return _ENTRY_SIZE + len(text) * (1 if text.isascii() else 4) + len(ids) * ids.itemsize
