"""Optional dependencies are imported on use."""

from collections.abc import Iterator
from contextlib import contextmanager

from unspool.events import UsageError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a missing module into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"this needs {error.name}: install unspool with the extra [{extra}]"
        raise UsageError(message) from error
