"""The signatures of Anthropic's thinking blocks. Some clients replay only a block that has one.

They prove nothing and hide nothing: a client may write whatever history it likes.
"""

import base64
import hashlib
from typing import Final

from unspool.events import RequestError

_CARRIES: Final = base64.b64encode(b"unspool:text").decode()


def sign(thinking: str, carry: bool) -> str:
    """With `carry`, it holds the text, which then comes back though the block does not show it."""
    data = thinking.encode(errors="surrogatepass")
    if carry:
        return _CARRIES + base64.b64encode(data).decode()
    return base64.b64encode(hashlib.sha256(data).digest()).decode()


def carried(signature: str, field: str) -> str:
    """The text that a signature holds. Another server's holds none that we can read."""
    if not signature.startswith(_CARRIES):
        return ""
    try:
        data = base64.b64decode(signature.removeprefix(_CARRIES), validate=True)
        return data.decode(errors="surrogatepass")
    except ValueError:
        raise RequestError(field, "is damaged: send it back as it came") from None
