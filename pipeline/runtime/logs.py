"""Logs a stream's diagnostics, if the host has set up logging."""

import logging
import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any, Final

from unspool.events import Diagnostic

_PER_CODE: Final = 5
"""How often one stream logs one code: a looping model can slip on every token."""


class StreamLog:
    def __init__(self, context: Mapping[str, object], with_text: bool) -> None:
        self._context, self._with_text = context, with_text
        self._counts: Counter[str] | None = None

    def diagnostic(self, event: Diagnostic) -> None:
        if self._counts is None:
            self._counts = Counter()
        self._counts[event.code] += 1
        if self._counts[event.code] <= _PER_CODE and (logger := host_logger()) is not None:
            fields = {"code": str(event.code), "detail": event.message}
            if self._with_text:
                fields["raw"] = event.raw
            logger.bind(**self._context).warning("diagnostic", **fields)


def host_logger() -> Any:
    """A structlog logger that writes where the host wants, or None if it has said nothing.

    Unconfigured, structlog prints to standard output, and importing it takes a while.
    """
    standard = logging.getLogger("unspool")
    if "structlog" not in sys.modules and not standard.hasHandlers():
        return None
    import structlog

    if structlog.is_configured():
        return structlog.get_logger("unspool")
    if not standard.hasHandlers():
        return None
    render = structlog.processors.KeyValueRenderer(key_order=["event"])
    return structlog.wrap_logger(standard, [structlog.contextvars.merge_contextvars, render])
