"""The vocabulary of unspool: stream events, messages and errors."""

from unspool.events.codes import Code
from unspool.events.errors import RequestError, SourceError, UnspoolError, UsageError
from unspool.events.lexical import Marker, Role, Text
from unspool.events.message import Message, MessageBuilder, ToolCall, collect
from unspool.events.stream import (
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    ChannelDelta,
    ContentDelta,
    Diagnostic,
    Event,
    Finish,
    Frame,
    Logprobs,
    ReasoningDelta,
    ReasoningEnd,
    Spans,
    Stop,
    TokenDelta,
    Usage,
    ValueDelta,
)

__all__ = [
    "ArgumentsDelta",
    "CallAborted",
    "CallEnd",
    "CallStart",
    "ChannelDelta",
    "Code",
    "ContentDelta",
    "Diagnostic",
    "Event",
    "Finish",
    "Frame",
    "Logprobs",
    "Marker",
    "Message",
    "MessageBuilder",
    "ReasoningDelta",
    "ReasoningEnd",
    "RequestError",
    "Role",
    "SourceError",
    "Spans",
    "Stop",
    "Text",
    "TokenDelta",
    "ToolCall",
    "UnspoolError",
    "Usage",
    "UsageError",
    "ValueDelta",
    "collect",
]
