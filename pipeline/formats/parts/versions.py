"""The versions of a stored declaration, and how each becomes the next.

Format files and recordings hold declarations, and all of them must keep opening. To delete or
rename a field of a part, add a step to `_UPGRADES`, and a sample to `tests/data/released`.
"""

import re
from typing import Any, Final

from unspool.events import UsageError
from unspool.formats.parts.dialects import SLOT
from unspool.formats.parts.markers import MarkerLike, Spelling, marker, terminal_of, with_damage
from unspool.part import from_data
from unspool.requests.chat_request import Json


def _from_version_1(format: Json) -> None:
    """Version 1 had `Tagged.implicit_value_ends`, and fields for functions, stored only as null."""
    _drop_nulls(format, "grammar")
    if not isinstance(calls := format.get("calls"), dict):
        return
    _drop_nulls(calls, "read_header", "write_header", "read_key", "write_key")
    if calls.get("part") == "Tagged" and (ends := calls.pop("implicit_value_ends", None)):
        tagged = from_data(calls)
        opener, closer = tagged.value
        ends = from_data(ends if isinstance(ends, list) else [ends])
        format["calls"] = tagged.replace(value=(opener, _also_misspelled(closer, ends)))


def _also_misspelled(closer: MarkerLike, ends: list[MarkerLike]) -> Spelling:
    """A value's closing marker, with each of `ends` as a damaged spelling of it."""
    patterns, tokens = [with_damage(closer).damaged], terminal_of(closer).tokens
    for end in map(marker, ends):
        wrong = terminal_of(end)
        # One with no text stood for the place before a key or a call's end. The parser finds that
        # by itself, so only the whitespace that it kept out of the value is left to match.
        patterns += wrong.pattern if end.text else rf"(?={wrong.pattern})\s{{1,64}}", wrong.damaged
        tokens += wrong.tokens
    damaged = "|".join(filter(None, patterns)).replace(re.escape(SLOT), SLOT)
    return marker(closer, damaged=damaged, tokens=tokens)


def _drop_nulls(part: Json, *fields: str) -> None:
    for field in fields:
        if part.get(field) is None:
            part.pop(field, None)


_UPGRADES: Final = (_from_version_1,)
VERSION: Final = len(_UPGRADES) + 1


def upgraded(data: Any) -> Any:
    """A decoded declaration as today's parts take it. One that states no version is version 1."""
    if not isinstance(data, dict):
        return data
    version = data.pop("version", 1)
    if type(version) is not int or version < 1:
        raise UsageError(f"a format's version must be a whole number from 1, not {version!r:.80}")
    if version > VERSION:
        raise UsageError(
            f"the format is of version {version}, and this unspool reads up to version {VERSION}: "
            "upgrade unspool"
        )
    for upgrade in _UPGRADES[version - 1 :]:
        upgrade(data)
    return data
