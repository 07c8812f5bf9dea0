"""Encrypts reasoning that a client carries to its next request, and must not be able to read."""

import base64
import hashlib
import os
import secrets
from typing import Final

from unspool.events import UsageError
from unspool.extras import needs_extra

SECRET_VARIABLE: Final = "UNSPOOL_REASONING_SECRET"
_OWN_SECRET: Final = secrets.token_hex(32)
_NONCE_BYTES: Final = 12


def secret() -> str:
    """The operator's, or else this process's own. The API key would not do: clients know it."""
    chosen = os.environ.get(SECRET_VARIABLE, "").strip() or _OWN_SECRET
    if len(chosen) < 32:
        raise UsageError(f"{SECRET_VARIABLE} needs at least 32 characters, chosen at random")
    return chosen


class Seal:
    def __init__(self) -> None:
        with needs_extra("serve"):
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        self._cipher = AESGCM(hashlib.sha256(os.fsencode(secret())).digest())

    def close(self, text: str) -> str:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = self._cipher.encrypt(nonce, text.encode(errors="surrogatepass"), None)
        return base64.b64encode(nonce + sealed).decode()

    def open(self, sealed: str) -> str:
        """Empty if it is damaged, or was made by another server or with another secret."""
        from cryptography.exceptions import InvalidTag

        try:
            data = base64.b64decode(sealed)
            text = self._cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            return ""
        return text.decode(errors="surrogatepass")
