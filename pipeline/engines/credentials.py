"""Checks keys at start-up, and keeps keys and addresses out of messages."""

import base64
import json
import re
from typing import Final
from urllib.parse import quote, unquote, urlsplit

from unspool.events import UsageError

HIDDEN: Final = "[hidden]"
_MAX_MESSAGE: Final = 2000
_PART: Final = 8
"""So many characters of a key are hidden wherever they appear, as an echo may be cut short."""

_CREDENTIAL: Final = re.compile(r"(?<=\bBearer )[\w.~+/=-]{8,}|(?<=://)[^\s/]+(?=@)")
_ADDRESS: Final = re.compile(
    r"""\b[a-z][a-z0-9+]{1,15}://[^\s"'<>]+                  # a URL
    | (?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?::\d+|["'],\ \d+)?  # IPv4
    | \[[0-9a-f]*:[0-9a-f:.]*:[\w.%]*\](?::\d+)?             # IPv6, in brackets
    | (?<![\w:])(?=[0-9a-f:]*::|(?:[0-9a-f]+:){7})[0-9a-f:]{3,}(?![\w:])  # and without
    | (?<![\w.-])(?:
        [a-z][\w.-]*:\d{2,5}                                 # a name and a port
        | localhost | [\w.-]+\.(?:internal|local|localdomain|svc|lan|corp)
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)


def checked_key(key: str | None, name: str) -> str | None:
    """The key without the whitespace that files and shells leave around it."""
    if key is None:
        return None
    if not (key := key.strip()):
        raise UsageError(f"{name} is empty: give a key, or leave it unset to use none")
    if not key.isprintable():
        raise UsageError(f"{name} holds a line break or a control character, which no header can")
    return key


def checked_engine_key(key: str | None) -> str | None:
    """An empty key is no key here: that opens nothing, and an engine that wants one says so."""
    key = checked_key(key or None, "the engine's key")
    if key is not None and not key.isascii():
        raise UsageError("the engine's key must be ASCII")
    return key


class Secrets:
    """Keys are hidden from everyone. Addresses are hidden from clients, but operators need them."""

    def __init__(self, *keys: str | None, url: str = "") -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            raise UsageError("the engine's URL is malformed") from None
        self._url, self._given, self._host = url, keys, parts.hostname or ""
        if parts.username or parts.password:
            user, password = unquote(parts.username or ""), unquote(parts.password or "")
            basic = base64.b64encode(f"{user}:{password}".encode()).decode()
            keys = (*keys, parts.password, password or user, basic)
        spellings = {
            spelling
            for key in filter(None, keys)
            for spelling in (key, quote(key, safe=""), json.dumps(key)[1:-1])
        }
        patterns = {rf"(?<!\w){re.escape(s)}(?!\w)" for s in spellings if len(s) < _PART}
        patterns |= {
            re.escape(s[i : i + _PART]) for s in spellings for i in range(len(s) - _PART + 1)
        }
        self._patterns = sorted(patterns, key=len, reverse=True)

    def including(self, key: str | None) -> "Secrets":
        return Secrets(*self._given, key, url=self._url)

    def without_keys(self, message: str) -> str:
        message = message[:_MAX_MESSAGE]
        if self._patterns:
            masked = list(message)
            for found in re.finditer(f"(?=({'|'.join(self._patterns)}))", message):
                masked[found.start() : found.end(1)] = "\0" * len(found[1])
            message = re.sub("\0+", HIDDEN, "".join(masked))
        return _CREDENTIAL.sub(HIDDEN, message)

    def for_client(self, message: str) -> str:
        message = _ADDRESS.sub(HIDDEN, self.without_keys(message))
        if not self._host:
            return message
        host = re.escape(self._host)
        # A host may be called "engine" or "model", which are also plain words of a message.
        is_word = self._host in ("engine", "model", "server", "vllm", "sglang", "llama")
        pattern = rf"(?<=['\"=]){host}\b" if is_word else rf"\b{host}\b"
        return re.sub(pattern, HIDDEN, message, flags=re.IGNORECASE)
