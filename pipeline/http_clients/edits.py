"""Notes what the caller's stages change, so that it does not survive in a choice's other fields."""

from typing import Final

from unspool.events import (
    CallEnd,
    ChannelDelta,
    ContentDelta,
    Finish,
    Frame,
    Logprobs,
    ReasoningDelta,
)
from unspool.requests.chat_request import Json

_KINDS: Final = (ReasoningDelta, ContentDelta, ChannelDelta, CallEnd, Logprobs)


def logprobs_of(choice: Json) -> Frame:
    """A choice's logprobs for the stages, which may object to the text of an alternative."""
    match choice.get("logprobs"):
        case {"content": [_, *_] as entries} if all(isinstance(one, dict) for one in entries):
            return [Logprobs(list(entries))]
    return []


class Edits:
    """Logprobs and token ids spell the text too, and a stage may hold text before it removes it.

    So they wait for the end of the turn, and are delivered then if the stages changed nothing.
    """

    def __init__(self) -> None:
        self._input: dict[type, list[str]] = {kind: [] for kind in _KINDS}
        self._output: dict[type, list[str]] = {kind: [] for kind in _KINDS}
        self._logprobs: Json = {}
        self._token_ids: list[int] = []
        self._finish: Finish | None = None  # as the stages were given it
        self.changed_finish = False

    def note(self, given: Frame, made: Frame) -> None:
        for frame, texts in (given, self._input), (made, self._output):
            for event in frame:
                if isinstance(event, ContentDelta | ReasoningDelta | ChannelDelta):
                    texts[type(event)].append(event.text)
                elif type(event) is Logprobs:
                    texts[Logprobs] += map(repr, event.entries)
                elif type(event) is CallEnd:
                    texts[CallEnd].append(event.name + event.arguments)
                elif type(event) is Finish and frame is given:
                    self._finish = event
                elif type(event) is Finish:
                    self.changed_finish = event != self._finish

    def patch(self, choice: Json, is_stream: bool, is_last: bool) -> bool:
        """False if the choice needs no change."""
        before = dict(choice)
        if isinstance(logprobs := choice.get("logprobs"), dict):
            choice["logprobs"] = None
            for name, entries in logprobs.items():
                if isinstance(entries, list) and self._logprobs.get(name):
                    self._logprobs[name] += entries
                elif not self._logprobs.get(name):
                    self._logprobs[name] = entries.copy() if isinstance(entries, list) else entries
        if isinstance(ids := choice.get("token_ids"), list) and ids:
            choice["token_ids"] = None
            self._token_ids += ids
        if is_last:
            if all("".join(self._input[k]) == "".join(self._output[k]) for k in _KINDS):
                held = {"logprobs": self._logprobs, "token_ids": self._token_ids}
                choice |= {name: value for name, value in held.items() if value}
            self._logprobs, self._token_ids = {}, []
        # Perplexity sends the message so far beside each delta.
        if (
            is_stream
            and isinstance(so_far := choice.get("message"), dict)
            and so_far.get("content")
        ):
            choice["message"] = so_far | {"content": "".join(self._output[ContentDelta])}
        return choice != before
