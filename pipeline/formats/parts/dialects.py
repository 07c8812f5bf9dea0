"""Families whose checkpoints spell the same markers differently.

Such a format is declared once, with `{dialect}` in its markers. Each dialect is that declaration
with the slot filled in, so a variant of the format keeps its changes in all of them.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, get_args

from unspool.formats.parts.markers import Spelling, marker
from unspool.part import Part, hints_of

SLOT: Final = "{dialect}"


@dataclass(frozen=True)
class Dialects(Part):
    pattern: str
    """A regular expression, bounded in length, for what may stand in the slot."""
    default: str = ""
    """The dialect of a grammar that has no tokenizer or prompt to go by."""
    by_model: Mapping[str, str] = field(default_factory=dict)
    """Exceptions to the default, by patterns for model ids in lower case."""

    def _faults(self) -> Iterator[str]:
        for pattern in (self.pattern, *self.by_model):
            Spelling(SLOT, followed_by=pattern)  # raises if the pattern is invalid or unbounded
        if not all(re.fullmatch(self.pattern, d) for d in (self.default, *self.by_model.values())):
            yield "each dialect must match the pattern"

    def usual(self, model: str) -> str:
        matching = (d for pattern, d in self.by_model.items() if re.search(pattern, model.lower()))
        return next(matching, self.default)

    def any_dialect(self, text: str, slot: str = "(?:{})") -> str:
        """A pattern for `text` in whichever dialect."""
        return slot.format(self.pattern).join(map(re.escape, text.split(SLOT)))


def in_dialect(value: Any, dialect: str) -> Any:
    """A part, or a field of one, with its slots filled."""
    return _respelled(value, dialect, lambda spelling: None)


def in_any_dialect(value: Any, dialects: Dialects) -> Any:
    """The same with markers that match every dialect, and are written in none."""

    def widened(spelling: Spelling) -> Spelling:
        pattern = spelling.pattern or dialects.any_dialect(spelling.text)
        return spelling.replace(text=spelling.text.replace(SLOT, ""), pattern=pattern)

    return _respelled(value, "", widened)


def slotted_markers(value: Any) -> list[str]:
    texts: list[str] = []
    _respelled(value, "", lambda spelling: texts.append(spelling.text))
    return texts


def _respelled(
    value: Any, dialect: str, respell: Callable[[Spelling], Spelling | None], is_marker: bool = True
) -> Any:
    """Slots become `dialect`, except in the markers for which `respell` gives something else."""
    text = value.text if isinstance(value, Spelling) else value
    if is_marker and isinstance(text, str) and SLOT in text:
        value = respell(marker(value)) or value
    if isinstance(value, str):
        return value.replace(SLOT, dialect)
    if isinstance(value, tuple):
        return tuple(_respelled(item, dialect, respell, is_marker) for item in value)
    if isinstance(value, dict):
        return {key: _respelled(item, dialect, respell, is_marker) for key, item in value.items()}
    if not isinstance(value, Part):
        return value
    return value.replace(
        **{
            name: _respelled(getattr(value, name), dialect, respell, _holds_markers(hint))
            for name, hint in hints_of(value).items()
        }
    )


def _holds_markers(hint: Any) -> bool:
    return hint is Spelling or any(map(_holds_markers, get_args(hint)))
