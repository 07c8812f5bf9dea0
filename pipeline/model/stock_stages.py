"""Configures the five stock stages from a `Setup`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from unspool.events import Code, Role, UsageError
from unspool.identity_cache import once_per_object
from unspool.model.saved_setup import Snapshot, take_snapshot
from unspool.model.stream_setup import Setup
from unspool.requests.tools import toolbox_for
from unspool.requests.validation import SchemaCheck
from unspool.runtime.compose import Pipeline
from unspool.runtime.runner import Stage, function_of
from unspool.runtime.whole_output import keywords_of
from unspool.stages import (
    assign_ids,
    check_calls,
    drain_calls,
    route_channels,
    scan,
    split_reasoning,
)
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.lexing.modes import Table, start_mode
from unspool.stages.lexing.vocabulary import Controls

_controls = once_per_object(Controls)


class Settings(msgspec.Struct, frozen=True):
    """The keywords of each stock stage that takes any, as in `partial(scan, **settings.scan)`."""

    scan: Mapping[str, Any]
    drain_calls: Mapping[str, Any]
    assign_ids: Mapping[str, Any]
    origin: "Origin"
    """For the `Pipeline` that holds those stages."""


class Origin(msgspec.Struct, frozen=True):
    """What the stock stages' keywords were made from."""

    setup: Setup | Snapshot
    """A pickle keeps only the snapshot, since a format's writer or grammar may be a lambda."""
    table: Table
    tools: Toolbox
    assumed_start: str | None

    @property
    def format_name(self) -> str:
        setup = self.setup
        return setup.model.format.name if isinstance(setup, Setup) else setup.saved.format

    def snapshot(self) -> Snapshot:
        return take_snapshot(self.setup) if isinstance(self.setup, Setup) else self.setup

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, (self.snapshot(), self.table, self.tools, self.assumed_start)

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
    tools = toolbox_for(setup.tools, setup.tool_choice)
    scanning = {
        "table": table,
        "start": start,
        "controls": None if vocabulary is None else _controls(vocabulary, table, setup.constrained),
        "limits": setup.limits,
        "constrained": setup.constrained,
    }
    draining = {
        "reader": format.reader,
        "tools": tools,
        "mode": setup.calls,
        "closers": closers_of(table),
        "limits": setup.limits,
    }
    assigning = {
        "new_id": setup.new_id,
        "report_repeats": not setup.constrained,
        "taken": setup.taken_ids,
    }
    origin = Origin(setup, table, tools, start if setup.opening_is_assumed else None)
    return Settings(scanning, draining, assigning, origin)


def stock_pipeline(setup: Setup) -> Pipeline:
    settings = stock_settings(setup)
    return Pipeline(
        partial(scan, **settings.scan),
        split_reasoning,
        route_channels,
        partial(drain_calls, **settings.drain_calls),
        partial(assign_ids, **settings.assign_ids),
        *([_validator(setup)] if setup.validate or setup.validate_strict else []),
        origin=settings.origin,
    )


def _validator(setup: Setup) -> Stage:
    if setup.tools is None:
        raise UsageError("validate=True needs tools=, which have the schemas")
    schemas = toolbox_for(setup.tools, setup.tool_choice).schemas
    if not setup.validate:
        functions = (tool.function for tool in setup.tools)
        schemas = {f["name"]: schemas[f["name"]] for f in functions if f and f.get("strict")}
    code = Code.REFUSED_CALL if setup.validate else Code.INVALID_ARGUMENTS
    return partial(check_calls, check=SchemaCheck(schemas), code=code)


def snapshot_of(pipeline: Pipeline) -> Snapshot:
    """What a pipeline runs under: its origin, and the keywords that a user may have changed."""
    given = {function_of(stage): keywords_of(stage) for stage in reversed(pipeline.stages)}
    origin, scanning, draining = pipeline.origin, given.get(scan), given.get(drain_calls, {})
    if not isinstance(origin, Origin) or scanning is None:
        raise UsageError(
            "record needs a pipeline from pipeline_for, or one with a scan stage and the "
            "origin= of settings_for"
        )
    snapshot = origin.snapshot()
    if (
        scanning.get("table") is not origin.table
        or scanning.get("start") != start_mode(snapshot.saved.opening)
        or draining.get("tools", origin.tools) != origin.tools
    ):
        raise UsageError("record needs scan, drain_calls and origin= to be from one settings_for")
    changed = {
        "constrained": scanning.get("constrained"),
        "calls": draining.get("mode"),
        "limits": draining.get("limits"),
    }
    saved = replace(snapshot.saved, **{k: v for k, v in changed.items() if v is not None})
    return snapshot._replace(saved=saved)
