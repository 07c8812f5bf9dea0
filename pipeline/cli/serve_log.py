"""The log of `unspool serve`: one logfmt line for each event, on standard error."""

import logging
import os
import select
import sys
from contextlib import suppress
from typing import Final

_MAX_LINE: Final = 4000
"""A pipe that has any room takes this many bytes without blocking."""


def configure_log() -> None:
    import structlog

    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            structlog.processors.format_exc_info,
            structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "event"]),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: _StandardError(),
    )


class _StandardError:
    """Drops lines while nobody reads them, since waiting would stop every stream."""

    def info(self, line: str) -> None:
        if _has_room():
            line = line.encode(errors="backslashreplace")[:_MAX_LINE].decode(errors="ignore")
            # A client chooses part of some lines, and must not steer the operator's terminal.
            sys.stderr.write("".join(c if c.isprintable() else "?" for c in line) + "\n")
            sys.stderr.flush()

    warning = error = critical = info


def _has_room() -> bool:
    if os.name == "posix":
        with suppress(OSError, ValueError):  # standard error may be no real file
            return bool(select.select([], [sys.stderr], [], 0)[1])
    return True
