"""Sends unspool's log to vLLM's, since vLLM gives handlers only to its own logger."""

import logging


class _ToVllm(logging.Handler):
    """vLLM may replace its handlers after it has loaded plugins, so they are not copied."""

    def emit(self, record: logging.LogRecord) -> None:
        logger = logging.getLogger("vllm.unspool")
        if logger.isEnabledFor(record.levelno):
            logger.handle(record)


def log_through_vllm() -> None:
    """Does nothing if the operator has given the `unspool` logger a handler."""
    logger = logging.getLogger("unspool")
    if not logger.handlers:
        logger.addHandler(_ToVllm())
        logger.propagate = False
        # One of vLLM's dependencies sets the root logger's level, which ours would take, to ERROR.
        logger.setLevel(logger.level or logging.WARNING)
