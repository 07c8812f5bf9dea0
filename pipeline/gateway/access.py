"""Keeps a gateway that has no key to the programs of its own machine."""

import ipaddress
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from unspool.gateway.failures import error_response
from unspool.runtime.logs import host_logger


def is_loopback(host: str) -> bool:
    """Whether a server that listens on `host` can be reached only from this machine."""
    try:
        found = socket.getaddrinfo(host, None)
    except (OSError, ValueError):
        return False
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)


@dataclass(frozen=True)
class LocalOnly:
    """Refuses what another site's page can make a browser send to loopback.

    Such a request has that site as its `Origin`, or as its `Host` if the site has pointed its own
    name at this machine. So the names in a request are never resolved.
    """

    app: ASGIApp
    host: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self.app
        for header, value in Request(scope).headers.items() if scope["type"] == "http" else ():
            url = {"host": f"//{value}", "origin": value}.get(header)
            if url is not None and not self._is_local(url):
                reason = f"The {header.title()} is not this machine. To serve it, set --api-key."
                if logger := host_logger():
                    logger.warning("request refused", status=403, reason=reason)
                answer = error_response(Request(scope), 403, reason)
                break
        await answer(scope, receive, send)

    def _is_local(self, url: str) -> bool:
        try:
            name = (urlsplit(url).hostname or "").removesuffix(".")
            named = name in ("localhost", self.host.lower()) or name.endswith(".localhost")
            return named or ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False
