"""Shows the model its failed calls, and what was wrong with them, before it tries again.

A model that is not told makes the same slip, or one that is valid and wrong. docs/performance.md
has the measurements.
"""

from collections.abc import Collection

from msgspec.structs import replace

from unspool.events import Code
from unspool.requests.chat_request import ChatRequest
from unspool.requests.conversation import read_conversation


def corrected(request: ChatRequest, written: str, codes: Collection[str]) -> ChatRequest:
    """`request`, with the text of the failed calls and a reply to it."""
    if Code.UNKNOWN_TOOL in codes:
        fault = (
            "That tool does not exist. If you misspelled its name, make the call again. "
            "Otherwise call no tool, and tell me that you cannot do this."
        )
    elif Code.INVALID_JSON in codes:
        fault = (
            'That call is not valid JSON. Inside a string, write \\" for a quote and \\\\ for a '
            "backslash. Make the same call again."
        )
    else:
        fault = "That call is malformed, or does not fit the tool. Make the same call again."
    added = [{"role": "assistant", "content": written}, {"role": "user", "content": fault}]
    messages = request.conversation
    at = len(messages) - (request.continues is not None)  # a prefill stays last
    exchange = read_conversation(added)
    return replace(request, conversation=(*messages[:at], *exchange, *messages[at:]))
