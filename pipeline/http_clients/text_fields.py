"""Writes a choice's cleaned text into the provider's fields, and into those that mirror them."""

from typing import Any, Final

from unspool.requests.chat_request import Json

REASONING_FIELDS: Final = ("reasoning", "reasoning_content")
"""Frameworks differ in which they read, so reasoning that the provider gave no field gets both."""
_DETAIL_LABELS: Final = ("type", "id", "format", "index")
_NEVER_COPIES: Final = frozenset(
    {"role", "content", "channel", "finish_reason", "native_finish_reason", *REASONING_FIELDS}
)

Place = tuple[Json, str]
"""An object, and the key under which it holds text."""


class TextFields:
    """Follows the deltas of one choice.

    `reasoning_details` and thinking parts may be signed, so they are read and changed only for
    the sake of the caller's stages, if `all_reasoning` is set.
    """

    def __init__(self, all_reasoning: bool) -> None:
        self._all_reasoning = all_reasoning
        self._used: list[str] = []  # the fields in which the provider has sent reasoning
        self._detail: Place | None = None  # the latest text in `reasoning_details`

    def read(self, delta: Json) -> tuple[str, str]:
        """Its reasoning, of which several fields may have a copy, and its content."""
        content = delta.get("content")
        if type(content) is not str:
            content = _joined(_content_places(delta)) if content else ""
        reasoning = ""
        for name in REASONING_FIELDS:
            if (text := delta.get(name)) and type(text) is str:
                reasoning = reasoning or text
                if name not in self._used:
                    self._used.append(name)
        if self._all_reasoning:
            details = _detail_places(delta)
            self._detail = details[-1] if details else self._detail
            reasoning = reasoning or _joined(details) or _joined(_thinking_places(delta))
        return reasoning, content

    def write_content(self, delta: Json, text: str) -> None:
        if type(delta.get("content")) is str:
            delta["content"] = text
        elif places := _content_places(delta):
            _spread(text, places)
        elif isinstance(parts := delta.get("content"), list):
            parts.append({"type": "text", "text": text})
        else:
            delta["content"] = text

    def write_reasoning(self, delta: Json, text: str) -> None:
        if not self._all_reasoning:
            for name in self._used or REASONING_FIELDS:
                delta[name] = text
            return
        places = _thinking_places(delta)
        _spread(text, places)
        if self._detail is not None:
            if text and not _detail_places(delta):  # it was held past the item that it came in
                item, key = self._detail
                labels = {label: item[label] for label in _DETAIL_LABELS if label in item}
                delta["reasoning_details"] = [
                    labels | {key: text},
                    *_objects(delta.get("reasoning_details")),
                ]
            _spread(text, _detail_places(delta))
        has_a_place = places or self._detail is not None
        for name in self._used or (() if has_a_place else REASONING_FIELDS):
            delta[name] = text


def change_copies(choice: Json, delta: Json, old: str, new: str) -> None:
    """Where a field that we do not know repeats a text, it must not keep what was removed."""
    for holder in choice, delta:
        for key, value in holder.items():
            if old and value == old and key not in _NEVER_COPIES:
                holder[key] = new


def _objects(items: Any) -> list[Json]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _places(items: Any, *keys: str) -> list[Place]:
    found = ((item, key) for item in _objects(items) for key in keys)
    return [(item, key) for item, key in found if item.get(key) and isinstance(item[key], str)]


def _content_places(delta: Json) -> list[Place]:
    return _places(delta.get("content"), "text")


def _detail_places(delta: Json) -> list[Place]:
    return _places(delta.get("reasoning_details"), "text", "summary")


def _thinking_places(delta: Json) -> list[Place]:
    places: list[Place] = []
    for part in _objects(delta.get("content")) + _objects(delta.get("thinking_blocks")):
        places += _places([part], "thinking") + _places(part.get("thinking"), "text")
    return places


def _joined(places: list[Place]) -> str:
    return "".join([item[key] for item, key in places])


def _spread(text: str, places: list[Place]) -> None:
    """Each place keeps its text while that is still what comes next, and one takes the rest."""
    for number, (item, key) in enumerate(places, 1):
        if number == len(places) or not text.startswith(item[key]):
            item[key] = text
        text = text[len(item[key]) :]
