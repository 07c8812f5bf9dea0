"""Configures the five stock stages from a `Setup`.

Each stage that has settings carries the setup that they came from. So any row that holds them can
be recorded, however it was put together.
"""

from collections.abc import AsyncIterable, Callable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from unspool.events import Frame, UsageError
from unspool.requests.tools import toolbox_for
from unspool.runtime.runner import Stage
from unspool.runtime.saved_setup import Snapshot, take_snapshot
from unspool.runtime.stream_setup import Setup
from unspool.stages import assign_ids, drain_calls, route_channels, scan, split_reasoning
from unspool.stages.lexing.vocabulary import Controls
from unspool.syntax.sides import start_mode
from unspool.tokenizers.adapt import once_per_object

_controls = once_per_object(Controls)


class StockStage(partial[AsyncIterable[Frame]]):
    setup: Setup | Snapshot
    """A pickle keeps only the snapshot, since a format's writer or grammar may be a lambda."""

    @property
    def format_name(self) -> str:
        setup = self.setup
        return setup.model.format.name if isinstance(setup, Setup) else setup.saved.format

    def snapshot(self) -> Snapshot:
        return take_snapshot(self.setup) if isinstance(self.setup, Setup) else self.setup

    def __reduce__(self) -> tuple[Any, ...]:
        return _stock, (self.snapshot(), self.func, self.keywords)


def _stock(setup: Setup | Snapshot, function: Any, settings: dict[str, Any]) -> StockStage:
    stage = StockStage(function, **settings)
    stage.setup = setup
    return stage


def stock_stages(setup: Setup) -> tuple[Stage, ...]:
    format, vocabulary = setup.model.spoken, setup.model.vocabulary
    table, start = format.table, start_mode(setup.opening)
    if start not in table.modes:
        raise UsageError(f"the output of {format.name} cannot start inside {setup.opening}")
    scanning = {
        "table": table,
        "start": start,
        "controls": None if vocabulary is None else _controls(vocabulary, table, setup.constrained),
        "limits": setup.limits,
        "constrained": setup.constrained,
    }
    draining = {
        "reader": format.reader,
        "tools": toolbox_for(setup.tools, setup.tool_choice),
        "mode": setup.calls,
        "limits": setup.limits,
    }
    assigning = {"new_id": setup.new_id, "report_repeats": not setup.constrained}
    return (
        _stock(setup, scan, scanning),
        split_reasoning,
        route_channels,
        _stock(setup, drain_calls, draining),
        _stock(setup, assign_ids, assigning),
    )


def function_of(stage: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(stage, partial):
        stage = stage.func
    return stage


def first_stock(stages: Sequence[Stage]) -> StockStage | None:
    """The first stock stage, even if its user has wrapped it in a `partial` of their own."""
    for stage in stages:
        while isinstance(stage, partial):
            if isinstance(stage, StockStage):
                return stage
            stage = stage.func
    return None


def snapshot_of(stages: Sequence[Stage]) -> Snapshot | None:
    """What a row of stages runs under; None unless it scans, and holds a stock stage.

    Its drainer may come from another setup than its scanner, and has the last word on calls.
    """
    first = first_stock(stages)
    if first is None or scan not in map(function_of, stages):
        return None
    snapshot = first.snapshot()
    drainer = next((stage for stage in stages if function_of(stage) is drain_calls), None)
    if drainer is None:
        return snapshot
    own = (first_stock([drainer]) or first).snapshot().saved
    on_calls = {"tools": own.tools, "tool_choice": own.tool_choice, "limits": own.limits}
    return snapshot._replace(saved=replace(snapshot.saved, **on_calls, calls=_mode(drainer)))


def _mode(drainer: Stage) -> str:
    """Users change it with `partial(drainer, mode=...)`, which no setup hears of."""
    while isinstance(drainer, partial):
        if "mode" in drainer.keywords:
            return str(drainer.keywords["mode"])
        drainer = drainer.func
    return "incremental"
