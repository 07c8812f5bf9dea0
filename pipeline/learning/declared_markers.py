"""The markers that a declaration holds, found without compiling it."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from unspool.syntax.headers import Label
from unspool.syntax.markers import Spelling
from unspool.syntax.part import Part


def texts_in(value: Any) -> list[str]:
    """The right spellings of the markers in a part, or in a field of one."""
    return [spelling.text for spelling in _spellings(value)]


def tokens_in(value: Any) -> list[str]:
    """The control tokens among them."""
    each = ((s.text,) if s.tokens is None else s.tokens for s in _spellings(value))
    return [token for tokens in each for token in tokens if token]


def _spellings(value: Any) -> Iterator[Spelling]:
    if isinstance(value, Spelling):
        yield value
        yield from _spellings(value.variants)
    elif isinstance(value, str) and value.strip():
        yield Spelling(value)
    elif isinstance(value, tuple):
        for item in value:
            yield from _spellings(item)
    elif isinstance(value, Part) and not isinstance(value, Label):
        for field in dataclasses.fields(value):
            # These hold a second shape of call, or words that are no markers.
            if not field.name.endswith(("also", "separator", "_key", "_position", "_heading")):
                yield from _spellings(getattr(value, field.name))
