"""Runs uvicorn's workers on a socket that takes connections as soon as it is announced.

`uvicorn.run` announces a socket that is only bound, so clients are refused until a worker has
loaded. Here they wait in the socket's queue.
"""

import inspect
import logging
import socket
from typing import Any

from uvicorn import Config, Server
from uvicorn.supervisors import Multiprocess


def run_workers(config: Config) -> None:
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
