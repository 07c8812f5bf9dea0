"""The protocols that clients speak, with no web framework.

Each has a pair of files. Its reader turns a request into a chat body, with `protocol`, `content`
and `offer`. Its writer turns frames into a response, with `encoder`, `call_gate` and `outcomes`.
"""

from unspool.wire.chat_writer import ChatEncoder
from unspool.wire.encoder import Encoder
from unspool.wire.messages_writer import MessagesEncoder
from unspool.wire.outcomes import TurnFailed
from unspool.wire.responses_writer import ResponsesEncoder

__all__ = [
    "ChatEncoder",
    "Encoder",
    "MessagesEncoder",
    "ResponsesEncoder",
    "TurnFailed",
]
