"""Configures the five stock stages from a `Setup`.

The keywords of `scan` and `drain_calls` carry the setup that they came from. So any row of
stages that holds them can be recorded, however it was put together.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from unspool.events import Role, UsageError
from unspool.formats.parts.sides import start_mode
from unspool.model.saved_setup import Snapshot, take_snapshot
from unspool.model.stream_setup import Setup
from unspool.requests.tools import toolbox_for
from unspool.requests.validation import SchemaCheck
from unspool.runtime.runner import Stage, function_of
from unspool.stages import (
    assign_ids,
    check_calls,
    drain_calls,
    route_channels,
    scan,
    split_reasoning,
)
from unspool.stages.lexing.modes import Table
from unspool.stages.lexing.vocabulary import Controls
from unspool.tokenizers.adapt import once_per_object

_controls = once_per_object(Controls)


class Settings(msgspec.Struct, frozen=True):
    """The keywords of each stock stage that takes any, as in `partial(scan, **settings.scan)`."""

    scan: Mapping[str, Any]
    drain_calls: Mapping[str, Any]
    assign_ids: Mapping[str, Any]


class Origin(msgspec.Struct, frozen=True):
    """What a stage's keywords were made from."""

    setup: Setup | Snapshot
    """A pickle keeps only the snapshot, since a format's writer or grammar may be a lambda."""
    assumed_start: str | None = None
    """The scanner's start, if that is only the model's default, which a whole output may belie."""

    @property
    def format_name(self) -> str:
        setup = self.setup
        return setup.model.format.name if isinstance(setup, Setup) else setup.saved.format

    def snapshot(self) -> Snapshot:
        return take_snapshot(self.setup) if isinstance(self.setup, Setup) else self.setup

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, (self.snapshot(), self.assumed_start)

    def __repr__(self) -> str:
        return f"<Origin {self.format_name}>"


@once_per_object
def closers_of(table: Table) -> frozenset[str]:
    """The markers that end a call, or a section of calls."""
    rules = (rule for mode in table.modes.values() for rule in mode.rules if rule.slip is None)
    closing = (rule for rule in rules if rule.role in (Role.CALL_CLOSE, Role.SECTION_CLOSE))
    return frozenset(rule.terminal.text.strip() for rule in closing) - {""}


def stock_settings(setup: Setup) -> Settings:
    format, vocabulary = setup.model.spoken, setup.model.vocabulary
    table, start = format.table, start_mode(setup.opening)
    if start not in table.modes:
        raise UsageError(f"the output of {format.name} cannot start inside {setup.opening}")
    origin = Origin(setup, start if setup.opening_is_assumed else None)
    scanning = {
        "table": table,
        "start": start,
        "controls": None if vocabulary is None else _controls(vocabulary, table, setup.constrained),
        "limits": setup.limits,
        "constrained": setup.constrained,
        "origin": origin,
    }
    draining = {
        "reader": format.reader,
        "tools": toolbox_for(setup.tools, setup.tool_choice),
        "mode": setup.calls,
        "closers": closers_of(table),
        "limits": setup.limits,
        "origin": origin,
    }
    assigning = {
        "new_id": setup.new_id,
        "report_repeats": not setup.constrained,
        "taken": setup.taken_ids,
    }
    return Settings(scanning, draining, assigning)


def stock_stages(setup: Setup) -> tuple[Stage, ...]:
    settings = stock_settings(setup)
    return (
        partial(scan, **settings.scan),
        split_reasoning,
        route_channels,
        partial(drain_calls, **settings.drain_calls),
        partial(assign_ids, **settings.assign_ids),
        *([_validator(setup)] if setup.validate or setup.validate_strict else []),
    )


def _validator(setup: Setup) -> Stage:
    if setup.tools is None:
        raise UsageError("validate=True needs tools=, which have the schemas")
    schemas = toolbox_for(setup.tools, setup.tool_choice).schemas
    if not setup.validate:
        functions = (tool.function for tool in setup.tools)
        schemas = {f["name"]: schemas[f["name"]] for f in functions if f and f.get("strict")}
    return partial(check_calls, check=SchemaCheck(schemas))


def keywords_of(stage: Stage) -> dict[str, Any]:
    keywords: dict[str, Any] = {}
    while isinstance(stage, partial):
        keywords, stage = stage.keywords | keywords, stage.func
    return keywords


def first_stock(stages: Sequence[Stage]) -> Origin | None:
    """The origin of the first stage that has one."""
    for stage in stages:
        if isinstance(origin := keywords_of(stage).get("origin"), Origin):
            return origin
    return None


def snapshot_of(stages: Sequence[Stage]) -> Snapshot | None:
    """What a row of stages runs under; None unless it scans, and has an origin.

    Its drainer may come from another setup than its scanner, and has the last word on calls.
    """
    scanner = _find(scan, stages)
    first = None if scanner is None else first_stock([scanner, *stages])
    if scanner is None or first is None:
        return None
    snapshot = first.snapshot()
    saved = replace(snapshot.saved, **_overrides(scanner, constrained="constrained"))
    if (drainer := _find(drain_calls, stages)) is not None:
        own = (first_stock([drainer]) or first).snapshot().saved
        on_calls = {n: getattr(own, n) for n in ("tools", "tool_choice", "calls", "limits")}
        saved = replace(saved, **on_calls | _overrides(drainer, calls="mode", limits="limits"))
    return snapshot._replace(saved=saved)


def _find(function: Callable[..., Any], stages: Sequence[Stage]) -> Stage | None:
    return next((stage for stage in stages if function_of(stage) is function), None)


def _overrides(stage: Stage, **keyword_for: str) -> dict[str, Any]:
    """The saved fields that a user has changed, as with `partial(drainer, mode=...)`."""
    given = keywords_of(stage)
    return {field: given[k] for field, k in keyword_for.items() if given.get(k) is not None}
