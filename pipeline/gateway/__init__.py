"""An ASGI app that renders requests, calls an engine, and serves three client protocols."""

from unspool.extras import needs_extra

with needs_extra("serve"):
    from unspool.gateway.app import create_app

__all__ = ["create_app"]
