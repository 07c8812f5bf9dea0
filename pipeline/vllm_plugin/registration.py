"""Makes vLLM's two parser flags lead to one parser, and sends unspool's log to vLLM's."""

import logging
from functools import wraps
from typing import Any

from vllm.parser.parser_manager import ParserManager
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParser, ToolParserManager

from unspool.events import UsageError
from unspool.formats import Format, all_formats
from unspool.vllm_plugin.parser import PipelineParser
from unspool.vllm_plugin.reasoning_boundary import AUTO, ReasoningBoundary, served_model


def register_formats() -> None:
    formats: dict[str, Format | str] = {format.name: format for format in all_formats()}
    for suffix, format in (formats | {AUTO: AUTO}).items():
        name, members = f"unspool_{suffix}", {"unspool_format": format}
        # The tool parser only holds the name: `PipelineParser` does its work.
        ToolParserManager.register_module(name, module=type(name, (ToolParser,), members))
        ReasoningParserManager.register_module(
            name, module=type(name, (ReasoningBoundary,), members)
        )


def wrap_get_parser() -> None:
    """vLLM has no registry for whole parsers, and its two halves each see too little.

    The reasoning half is not shown a stream's request, the tool half is never shown the prompt,
    and neither gets the ids of a whole output.
    """
    compose = ParserManager.get_parser

    @wraps(compose)
    def get_parser(*args: Any, **kwargs: Any) -> Any:
        composed = compose(*args, **kwargs)
        parser = composed and _unified(composed)
        if parser is not composed and (tokenizer := kwargs.get("tokenizer")) is not None:
            served_model(parser.format, tokenizer)  # a refusal should not wait for a client
        return parser

    ParserManager.get_parser = staticmethod(get_parser)


def _unified(composed: Any) -> Any:
    """Our parser if the flags named ours, and otherwise vLLM's own, untouched."""
    halves = {name: getattr(composed, name) for name in ("reasoning_parser_cls", "tool_parser_cls")}
    formats = {getattr(half, "unspool_format", None) for half in halves.values() if half}
    if not any(formats):
        return composed
    if len(formats) > 1:
        raise UsageError(
            "an unspool parser reads the whole output, so --tool-call-parser and "
            "--reasoning-parser must have the same value; or leave one out"
        )
    return type(PipelineParser.__name__, (PipelineParser,), {"format": formats.pop(), **halves})


class _ToVllm(logging.Handler):
    """vLLM may replace its handlers after it has loaded plugins, so they are not copied."""

    def emit(self, record: logging.LogRecord) -> None:
        logger = logging.getLogger("vllm.unspool")
        if logger.isEnabledFor(record.levelno):
            logger.handle(record)


def log_through_vllm() -> None:
    """vLLM gives handlers only to its own logger. One that the operator gave ours is kept."""
    logger = logging.getLogger("unspool")
    if not logger.handlers:
        logger.addHandler(_ToVllm())
        logger.propagate = False
        # One of vLLM's dependencies sets the root logger's level, which ours would take, to ERROR.
        logger.setLevel(logger.level or logging.WARNING)
