"""Finds a declaration's markers without compiling it, and recognises other spellings of them."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Final, TypeVar

import regex

from unspool.formats.learning.lexicon import Lexicon
from unspool.formats.parts.headers import Label
from unspool.formats.parts.markers import MarkerLike, Spelling
from unspool.part import Part, from_data, to_data
from unspool.tokenizers.tokenizer import any_control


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


_P = TypeVar("_P", bound=Part)
_PATTERNS: Final = ("pattern", "damaged", "followed_by")


def new_spellings(
    written: str, shown: str, tokens: Collection[str], lexicon: Lexicon
) -> dict[str, str] | None:
    """What `shown` has in the place of each token of `written`, if all else is the same."""
    parts = any_control(tokens).split(written.strip())
    words = (word for text in parts[::2] for word in re.findall(r"\w+", text))
    if not all(word in shown for word in words):
        return None
    seen, pattern = list[str](), ""
    for position, part in enumerate(parts):
        if position % 2 == 0:
            pattern += r"\s*".join(map(re.escape, part.split(" ")))
        elif part in seen:
            pattern += f"(?P=t{seen.index(part)})"
        else:
            # A token in brackets is a whole marker; any other is a part of one.
            shape = lexicon.marker_pattern if lexicon.markers(part) == [part] else r"\S{1,40}?"
            pattern += f"(?P<t{len(seen)}>{shape})"
            seen.append(part)
    found = regex.fullmatch(pattern, shown.strip())
    return {token: found[f"t{i}"] for i, token in enumerate(seen)} if found else None


def respelled(part: _P, spellings: Mapping[str, str]) -> _P:
    """A declaration with other tokens, in its markers' texts and in their patterns."""
    escaped = {re.escape(old): re.escape(new) for old, new in spellings.items()}

    def walk(data: Any, changes: Mapping[str, str]) -> Any:
        if isinstance(data, dict):
            return {k: walk(v, escaped if k in _PATTERNS else changes) for k, v in data.items()}
        if isinstance(data, list):
            return [walk(item, changes) for item in data]
        if not isinstance(data, str):
            return data
        any_old = "|".join(map(re.escape, sorted(changes, key=len, reverse=True)))
        return re.sub(any_old, lambda found: changes[found[0]], data)

    changed: _P = from_data(walk(to_data(part, "the format"), spellings))
    return changed
