"""Encoders from frames to the protocols that clients speak. They need no web framework."""

from unspool.wire.chat import ChatEncoder
from unspool.wire.encoder import TurnFailed

__all__ = ["ChatEncoder", "TurnFailed"]
