"""Encoders from frames to the protocols that clients speak. They need no web framework."""

from unspool.wire.chat import ChatEncoder
from unspool.wire.messages import MessagesEncoder
from unspool.wire.outcomes import TurnFailed
from unspool.wire.responses import ResponsesEncoder

__all__ = [
    "ChatEncoder",
    "MessagesEncoder",
    "ResponsesEncoder",
    "TurnFailed",
]
