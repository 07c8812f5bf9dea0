"""Short messages that take the place of sampled turns when a template is asked what comes next.

A template needs the shape of the history, such as how many calls it has had. It never needs to
show what was sampled, so it cannot change that, or fail on it.
"""

import json
from collections.abc import Sequence
from itertools import takewhile

from unspool.events import Message, ToolCall
from unspool.requests.chat_request import Json
from unspool.requests.conversation import answered_id


def stand_in(message: Message, following: Sequence[Json], landmark: str) -> Json:
    """A turn with the calls that `following` answers. `landmark` is in its text or first call."""
    calls = [*message.tool_calls, *_failed_calls(message, following)]
    if not calls:
        return {"role": "assistant", "content": landmark}
    calls[0] = ToolCall(calls[0].id, calls[0].name, json.dumps({"text": landmark}))
    return Message(tool_calls=calls).to_openai()


def _failed_calls(message: Message, following: Sequence[Json]) -> list[ToolCall]:
    """A call for each result that has none: an environment answers a broken call with an error."""
    answers = takewhile(lambda m: m["role"] != "assistant", following)
    results = [m for m in answers if m["role"] == "tool"]
    ids = {call.id for call in message.tool_calls}
    unmatched = [result for result in results if answered_id(result) not in ids]
    names = (call.name for call in message.aborted_calls)
    return [
        ToolCall(
            answered_id(result) or f"failed{i}",
            next(names, None) or result.get("name") or "unknown",
            "{}",
        )
        for i, result in enumerate(unmatched)
        if i >= len(unmatched) - (len(results) - len(message.tool_calls))
    ]


def shortened(message: Json) -> Json:
    """A past message without its bulk. A user's text stays, since it can switch thinking off."""
    if calls := message.get("tool_calls"):
        empty = [call | {"function": call["function"] | {"arguments": "{}"}} for call in calls]
        return {"role": "assistant", "content": None, "tool_calls": empty}
    return message | {"content": "."} if message["role"] in ("assistant", "tool") else message
