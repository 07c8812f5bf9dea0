"""The markers that a declaration holds, found without compiling it."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from unspool.formats.parts.headers import Label
from unspool.formats.parts.markers import MarkerLike, Spelling
from unspool.part import Part


def texts_in(value: Any) -> list[str]:
    """The right spellings of the markers in a part, or in a field of one."""
    return [m if isinstance(m, str) else m.text for m in _markers(value)]


def tokens_in(value: Any) -> list[str]:
    """The control tokens among them."""
    return [token for marker in _markers(value) for token in _tokens(marker) if token]


def _tokens(marker: MarkerLike) -> Sequence[str]:
    if isinstance(marker, str):
        return (marker,)
    return (marker.text,) if marker.tokens is None else marker.tokens


def _markers(value: Any) -> Iterator[MarkerLike]:
    if isinstance(value, Spelling):
        yield value
        yield from _markers(value.variants)
    elif isinstance(value, str) and value.strip():
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _markers(item)
    elif isinstance(value, Part) and not isinstance(value, Label):
        for field in dataclasses.fields(value):
            # These hold a second shape of call, or words that are no markers.
            if not field.name.endswith(("also", "separator", "_key", "_position", "_heading")):
                yield from _markers(getattr(value, field.name))
