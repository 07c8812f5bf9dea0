"""As little of a conversation as its template needs to say what comes next.

A template needs the shape of the history, such as how many calls it has had. It never needs to
show what was sampled, so short stand-ins take the place of sampled turns. Old turns are forgotten
altogether where a trial shows that they change nothing, which keeps the cost of a turn constant.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Final, Self

from unspool.events import Message, RequestError, ToolCall
from unspool.model.loading import Model
from unspool.prompts.history import SETTLED_ID, calls_of
from unspool.prompts.prompt import Prompt, new_landmark
from unspool.requests.chat_body import read_request
from unspool.requests.chat_request import ChatRequest, Json
from unspool.requests.conversation import answered_id

_BATCH: Final = 12
"""How many messages gather before a trial, which takes four renderings."""


@dataclass(frozen=True)
class ShortHistory:
    model: Model
    body: Json
    kept: Sequence[Json]
    """The first prompt's messages, and later ones that the template was found to need."""
    recent: Sequence[Json] = ()

    def request(self, following: Sequence[Json]) -> ChatRequest:
        return read_request(self.body | {"messages": [*self.kept, *self.recent, *following]})

    def render(self, following: Sequence[Json], add_generation_prompt: bool = True) -> Prompt:
        return self.model.render(self.request(following), add_generation_prompt)

    def ending_with(self, turn: Json) -> Prompt | None:
        """None if the template refuses a conversation that ends with the assistant."""
        try:
            return self.render([turn], add_generation_prompt=False)
        except RequestError:
            return None

    def with_exchange(self, messages: Sequence[Json]) -> Self:
        """The history after one more turn and the replies to it."""
        exchange = list(map(_shortened, messages))
        whole = replace(self, recent=[*self.recent, *exchange])
        if len(self.recent) < _BATCH:
            return whole
        short, landmark = replace(self, recent=exchange), new_landmark()
        if all(map(_is_plain, self.recent)) and short._sequels(landmark) == whole._sequels(
            landmark
        ):
            return short
        return replace(short, kept=[*self.kept, *self.recent])

    def _sequels(self, landmark: str) -> list[str]:
        """What the template would write after a call, and after an answer."""
        sequels = []
        for has_call in (True, False):
            try:
                text = self.render(trial_exchange(has_call, landmark, ".")).text
            except RequestError as error:
                text = str(error)
            sequels.append(text.rpartition(landmark)[2])
        return sequels


def trial_exchange(has_call: bool, said: str, reply: str) -> list[Json]:
    """A made-up turn that holds `said`, and the result or the user's message that follows it."""
    if not has_call:
        return [stand_in(Message(), (), said), {"role": "user", "content": reply}]
    result = {"role": "tool", "tool_call_id": "trial0000", "content": reply}
    return [stand_in(Message(), [result], said), result]


def stand_in(message: Message, following: Sequence[Json], landmark: str) -> Json:
    """A turn with the calls that `following` answers. `landmark` is in its text or first call."""
    calls = [*message.tool_calls, *_failed_calls(message, following)]
    if not calls:
        return {"role": "assistant", "content": landmark}
    calls[0] = ToolCall(calls[0].id, calls[0].name, json.dumps({"text": landmark}))
    turn = Message(tool_calls=calls).to_openai()
    return turn | {"tool_calls": [call | {SETTLED_ID: True} for call in calls_of(turn)]}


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


def _shortened(message: Json) -> Json:
    """A past message without its bulk. A user's text stays, since it can switch thinking off."""
    if calls := message.get("tool_calls"):
        empty = [call | {"function": call["function"] | {"arguments": "{}"}} for call in calls]
        return {"role": "assistant", "content": None, "tool_calls": empty}
    return message | {"content": "."} if message["role"] in ("assistant", "tool") else message


def _is_plain(message: Json) -> bool:
    """It has neither tools nor media, whose effect on later turns a trial would not show."""
    parts = content if isinstance(content := message.get("content"), list) else ()
    return not message.get("tools") and all(part.get("type") == "text" for part in parts)
