"""The stock stages. Each is a pure async generator function from frames to frames."""

from unspool.stages.checker import check_calls
from unspool.stages.drainer import drain_calls
from unspool.stages.holding import Holder, hold_text
from unspool.stages.ids import assign_ids
from unspool.stages.lexing.vocabulary import Vocabulary
from unspool.stages.limits import Limits
from unspool.stages.loop_breaker import break_loops
from unspool.stages.reasoning import split_reasoning
from unspool.stages.redacting.redactor import redact
from unspool.stages.router import route_channels
from unspool.stages.scanner import scan
from unspool.stages.sentences import split_sentences
from unspool.stages.value_streamer import stream_values

__all__ = [
    "Holder",
    "Limits",
    "Vocabulary",
    "assign_ids",
    "break_loops",
    "check_calls",
    "drain_calls",
    "hold_text",
    "redact",
    "route_channels",
    "scan",
    "split_reasoning",
    "split_sentences",
    "stream_values",
]
