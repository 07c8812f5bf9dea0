"""The stock stages. Each is a pure async generator function from frames to frames."""

from unspool.stages.checker import check_calls
from unspool.stages.drainer import drain_calls
from unspool.stages.ids import assign_ids
from unspool.stages.lexing.vocabulary import Vocabulary
from unspool.stages.limits import Limits
from unspool.stages.reasoning import split_reasoning
from unspool.stages.router import route_channels
from unspool.stages.scanner import scan
from unspool.stages.value_streamer import stream_values

__all__ = [
    "Limits",
    "Vocabulary",
    "assign_ids",
    "check_calls",
    "drain_calls",
    "route_channels",
    "scan",
    "split_reasoning",
    "stream_values",
]
