"""Encoders from frames to the protocols that clients speak. They need no web framework."""

from unspool.wire.chat_writer import ChatEncoder
from unspool.wire.messages_writer import MessagesEncoder
from unspool.wire.outcomes import TurnFailed
from unspool.wire.responses_writer import ResponsesEncoder

__all__ = [
    "ChatEncoder",
    "MessagesEncoder",
    "ResponsesEncoder",
    "TurnFailed",
]
