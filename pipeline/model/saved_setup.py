"""A `Setup` as plain data, which is how a recording stores it."""

import json
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from unspool.events import SourceError, UsageError
from unspool.formats.parts.format import Format
from unspool.formats.parts.sides import Opening
from unspool.formats.registry import is_built_in, is_shadow
from unspool.identity_cache import once_per_object
from unspool.model.stream_setup import Setup
from unspool.requests.tools import write_choice
from unspool.stages.calls.outbox import CallMode
from unspool.stages.lexing.vocabulary import Vocabulary
from unspool.stages.limits import DEFAULT_LIMITS, Limits


class SavedSetup(msgspec.Struct, frozen=True):
    """Released recordings must keep opening: add only fields with defaults."""

    format: str
    model: str
    opening: Opening
    dialect: str | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] = "auto"
    calls: CallMode = "incremental"
    constrained: bool = False
    limits: Limits = DEFAULT_LIMITS
    unregistered: bool = False
    """The format is a variant that kept another's name, so the name cannot bring it back."""
    declaration: dict[str, Any] | None = None
    """The format itself, unless it is built in or holds code."""
    validate: bool = False
    validate_strict: bool = False
    taken_ids: tuple[str, ...] = ()

    @property
    def lacks_format(self) -> bool:
        """Whether a replay must be given the format."""
        return self.unregistered and self.declaration is None


class Snapshot(NamedTuple):
    """All that it takes to record a stream."""

    saved: SavedSetup
    controls: dict[str, int] | None
    """The ids of the format's control tokens, if there is a vocabulary."""
    vocabulary: Vocabulary | None


def take_snapshot(setup: Setup) -> Snapshot:
    model, controls = setup.model, None
    if model.vocabulary is not None:
        table, known = model.spoken.table, model.vocabulary.controls
        controls = {t: known[t] for t in sorted({*table.tokens, *table.unspoken}) if t in known}
    saved = SavedSetup(
        format=model.format.name,
        model=model.name,
        opening=setup.opening,
        dialect=model.dialect,
        tools=None if setup.tools is None else [tool.given for tool in setup.tools],
        tool_choice=write_choice(setup.tool_choice),
        calls=setup.calls,
        constrained=setup.constrained,
        limits=setup.limits,
        validate=setup.validate,
        validate_strict=setup.validate_strict,
        taken_ids=tuple(sorted(setup.taken_ids)),
        unregistered=is_shadow(model.format),
        declaration=_declaration_of(model.format),
    )
    return Snapshot(saved, controls, model.vocabulary)


def declared_format(saved: SavedSetup) -> Format | None:
    if saved.declaration is None:
        return None
    try:
        return _from_json(json.dumps(saved.declaration))
    except UsageError as error:
        raise SourceError(f"the recording's format cannot be read: {error}") from None


_from_json = lru_cache(maxsize=32)(Format.from_json)
"""A folder of recordings then shares one format, and compiles its table once."""


@once_per_object
def _declaration_of(format: Format) -> dict[str, Any] | None:
    if is_built_in(format):
        return None
    try:
        # A replay needs no prompt, which is the part that is most often code.
        return dict(json.loads(format.replace(prompt=None).to_json()))
    except UsageError:
        return None
