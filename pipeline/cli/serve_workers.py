"""What `unspool serve` changes in uvicorn: its connections, and how its workers start."""

import asyncio
import inspect
import logging
import socket
from typing import Any, Final

from uvicorn import Config, Server
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.supervisors import Multiprocess

_LOOKS: Final = 4
"""How many times a connection is looked at within one timeout."""


class WatchedConnection(HttpToolsProtocol):
    """uvicorn's connection, but dropped when its client does nothing.

    An ASGI app cannot do this. It never sees a connection whose headers do not come, and uvicorn
    keeps a socket open after the app has returned, for as long as anything written to it is unread.
    """

    def __init__(self, *args: Any, client_timeout: float, **options: Any) -> None:
        super().__init__(*args, **options)
        self._interval = client_timeout / _LOOKS
        self._last_seen: object = None
        self._idle_looks = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._look()

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_look.cancel()
        super().connection_lost(exc)

    def resume_writing(self) -> None:
        self._last_seen = None
        super().resume_writing()

    def _look(self) -> None:
        unread = self.transport.get_write_buffer_size()
        clients_turn = unread or self.cycle is None or self.cycle.response_complete
        seen = (self.cycle, unread) if clients_turn else None
        self._idle_looks = self._idle_looks + 1 if seen and seen == self._last_seen else 0
        self._last_seen = seen
        self._next_look: asyncio.TimerHandle = self.loop.call_later(self._interval, self._look)
        if self._idle_looks > _LOOKS:  # one look after the app's own watchdog, which logs the cause
            self.transport.abort()


def run_workers(config: Config) -> None:
    """Run them on a socket that takes connections as soon as it is announced.

    `uvicorn.run` announces a socket that is only bound, so clients are refused until a worker has
    loaded. Here they wait in the socket's queue.
    """
    options: dict[str, Any] = {}
    if "target" in inspect.signature(Multiprocess).parameters:  # older releases need it
        options["target"] = Server(config).run
    with _listening(config) as listener:
        Multiprocess(config, sockets=[listener], **options).run()


def _listening(config: Config) -> socket.socket:
    """What uvicorn logs while it binds is held back until the socket listens."""
    logger, held = logging.getLogger("uvicorn.error"), list[logging.LogRecord]()

    def hold(record: logging.LogRecord) -> bool:
        held.append(record)
        return False

    logger.addFilter(hold)
    try:
        listener = config.bind_socket()
        listener.listen(config.backlog)
        return listener
    finally:
        logger.removeFilter(hold)
        for record in held:
            logger.handle(record)
