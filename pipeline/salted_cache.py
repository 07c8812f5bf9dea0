"""Remembers work that was done for one request, for later ones with the same `cache_salt`."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")

_salt = ContextVar[bytes]("salt", default=b"")


@contextmanager
def salted(salt: str | None) -> Iterator[None]:
    """Share only with the same salt, or an answer's speed would show what others have sent."""
    token = _salt.set(hashlib.sha256(ascii(salt).encode()).digest() if salt else b"")
    try:
        yield
    finally:
        _salt.reset(token)


class SaltedCache(Generic[T]):
    """Holds about `capacity` bytes, and drops what was used longest ago. Threads may share it."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self._size = capacity, 0
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._making: dict[Hashable, threading.Lock] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        key = key, _salt.get()
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: T, size: int) -> None:
        """`size` counts the key too. One huge value must not push out all the rest."""
        key = key, _salt.get()
        with self._lock:
            if size <= self.capacity // 4 and key not in self._entries:
                self._entries[key] = value, size
                self._size += size
            while self._size > self.capacity:
                self._size -= self._entries.popitem(last=False)[1][1]

    def once(self, key: Hashable, make: Callable[[], T], size_of: Callable[[T], int]) -> T:
        """The value that is kept, or a new one. Threads that want the same wait for the first."""
        if (value := self.get(key)) is not None:
            return value
        job = key, _salt.get()
        with self._lock:
            making = self._making.setdefault(job, threading.Lock())
        try:
            with making:
                if (value := self.get(key)) is None:
                    value = make()
                    self.put(key, value, size_of(value))
                return value
        finally:
            with self._lock:
                self._making.pop(job, None)
