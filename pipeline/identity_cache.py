"""Work that is done once for each tokenizer, table or format."""

from collections.abc import Callable
from typing import Final, TypeVar

T = TypeVar("T")
_KEPT: Final = 64


def once_per_object(function: Callable[..., T]) -> Callable[..., T]:
    """Cache by identity: some tokenizers can be neither hashed nor weakly referenced."""
    results: dict[tuple[int, ...], tuple[T, object]] = {}

    def cached(*arguments: object) -> T:
        key = tuple(map(id, arguments))
        entry = results.get(key)
        if entry is None:
            if len(results) >= _KEPT:
                results.clear()
            # Holding the arguments keeps their ids from being used again.
            entry = results[key] = function(*arguments), arguments
        return entry[0]

    return cached
