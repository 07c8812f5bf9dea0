"""The objects so far, built from the events of `stream_values`."""

from collections.abc import Iterable
from copy import copy
from typing import Any

from unspool.events.stream import AnswerDelta, CallAborted, Event, ValueDelta, ValueSet


class ValueBuilder:
    """Keeps each call's arguments and a JSON answer up to date, in place: asking costs nothing."""

    def __init__(self) -> None:
        self._roots: dict[int | None, Any] = {}

    @property
    def answer(self) -> Any:
        """The answer so far; None unless it is JSON."""
        return self._roots.get(None)

    def arguments(self, index: int) -> dict[str, Any]:
        """The arguments so far of the call with this index; empty once it is aborted."""
        arguments: dict[str, Any] = self._roots.get(index, {})
        return arguments

    def add(self, frame: Iterable[Event]) -> None:
        for event in frame:
            if type(event) is ValueSet:
                parent, place = self._slot(event.index, event.path)
                parent[place] = copy(event.value)
            elif type(event) is ValueDelta:
                _extend(*self._slot(event.index, event.path), event.text)
            elif type(event) is AnswerDelta:
                _extend(*self._slot(None, event.path), event.text)
            elif type(event) is CallAborted and event.index is not None:
                self._roots.pop(event.index, None)

    def _slot(self, index: int | None, path: tuple[str | int, ...]) -> tuple[Any, Any]:
        """A value's container, and its key or index there. A new value starts as ""."""
        parent: Any = self._roots
        *outer, place = index, *path
        for step in outer:
            parent = parent[step]
        if isinstance(parent, dict):
            parent.setdefault(place, "")
        elif place == len(parent):
            parent.append("")
        return parent, place


def _extend(parent: Any, place: Any, piece: str) -> None:
    # CPython extends a string without copying it only if a local variable alone refers to it.
    text, parent[place] = parent[place], ""
    text += piece
    parent[place] = text
