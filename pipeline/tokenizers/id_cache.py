"""Remembers the ids of recent texts, since an agent sends nearly the same history on every turn."""

import hashlib
import threading
from array import array
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Final

_CAPACITY: Final = 32_000_000
"""Roughly in bytes: about 35 histories of 100,000 tokens."""
_ENTRY_SIZE: Final = 250

_salt = ContextVar[bytes]("salt", default=b"")


@contextmanager
def salted(salt: str | None) -> Iterator[None]:
    """Share ids only with the same salt, or an answer's speed would show what others have sent."""
    token = _salt.set(hashlib.sha256(ascii(salt).encode()).digest() if salt else b"")
    try:
        yield
    finally:
        _salt.reset(token)


class IdCache:
    """Drops what was used longest ago. Threads may share it, and a copy of it is empty."""

    def __init__(self, capacity: int = _CAPACITY) -> None:
        self._capacity, self._size = capacity, 0
        self._ids: OrderedDict[tuple[str, bytes], array[int]] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return IdCache, (self._capacity,)

    def ids_of(self, text: str, encode: Callable[[str], list[int]]) -> Sequence[int]:
        known = self.get(text)
        return self.put(text, encode(text)) if known is None else known

    def get(self, text: str) -> Sequence[int] | None:
        key = text, _salt.get()
        with self._lock:
            if (known := self._ids.get(key)) is not None:
                self._ids.move_to_end(key)
            return known

    def put(self, text: str, ids: list[int]) -> list[int]:
        key = text, _salt.get()
        # One huge text must not push out all the rest.
        if (size := _size_of(key, ids)) <= self._capacity // 4:
            packed = array("I", ids)
            with self._lock:
                self._size += size if self._ids.setdefault(key, packed) is packed else 0
                while self._size > self._capacity:
                    self._size -= _size_of(*self._ids.popitem(last=False))
        return ids


def _size_of(key: tuple[str, bytes], ids: Sequence[int]) -> int:
    text = key[0]
    return _ENTRY_SIZE + len(text) * (1 if text.isascii() else 4) + len(ids) * 4
