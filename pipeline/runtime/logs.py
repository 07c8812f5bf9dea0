"""Logs a stream's diagnostics, if the host has set up logging."""

import logging
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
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
            logger.warning("diagnostic", **{**self._context, **fields})


class SilentLog(StreamLog):
    """For a stream that unspool parses for its own use, which the host should not hear of."""

    def __init__(self) -> None:
        super().__init__({}, with_text=False)

    def diagnostic(self, event: Diagnostic) -> None:
        pass


class HostLogger:
    """Drops a line that cannot be written: a full disk or a closed pipe must not fail a turn."""

    def __init__(self, logger: Any) -> None:
        self._logger = logger

    def info(self, event: str, /, **fields: object) -> None:
        self._write("info", event, fields)

    def warning(self, event: str, /, **fields: object) -> None:
        self._write("warning", event, fields)

    def error(self, event: str, /, **fields: object) -> None:
        self._write("error", event, fields)

    def _write(self, level: str, event: str, fields: Mapping[str, object]) -> None:
        with suppress(Exception):
            getattr(self._logger.bind(**fields), level)(event)


def host_logger() -> HostLogger | None:
    """A logger that writes where the host wants, or None if it has said nothing."""
    logger = _structlog_logger()
    return None if logger is None else HostLogger(logger)


def _structlog_logger() -> Any:
    """Unconfigured, structlog prints to standard output, and importing it takes a while."""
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
