"""The stock stages, put together by hand from public names."""

import pickle
from functools import partial
from typing import get_args, get_type_hints

import pytest

import unspool
from support.strategies import FORMATS, SAMPLE, SAMPLE_TOOLS
from support.streams import counting_ids
from support.vocabularies import encode, stand_in
from unspool import Limits, Pipeline, TokenDelta, record, replay, settings_for
from unspool.formats import format_for
from unspool.stages import assign_ids, drain_calls, route_channels, scan, split_reasoning


def by_hand(settings, **on_calls):
    return Pipeline(
        partial(scan, **settings.scan),
        split_reasoning,
        route_channels,
        partial(drain_calls, **{**settings.drain_calls, **on_calls}),
        partial(assign_ids, **settings.assign_ids),
        origin=settings.origin,
    )


async def frames(stream):
    return [frame async for frame in stream]


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
@pytest.mark.parametrize(
    ("thinking", "calls"), [(True, "incremental"), (False, "complete"), (True, "together")]
)
async def test_it_equals_the_stock_row_pickles_and_replays(format, thinking, calls, tmp_path):
    tokenizer, path = stand_in(format), tmp_path / "turn.jsonl"
    ids = encode(tokenizer, [format.write(SAMPLE, thinking=thinking)])
    deltas = [TokenDelta(None, [token]) for token in ids]
    options = {"tools": SAMPLE_TOOLS, "thinking": thinking, "tokenizer": tokenizer, "calls": calls}

    own = by_hand(settings_for(format, **options, new_id=counting_ids()))
    stock = unspool.pipeline_for(format, **options, new_id=counting_ids())
    assert await frames(own(deltas)) == await frames(stock(deltas))

    copy = pickle.loads(pickle.dumps(by_hand(settings_for(format, **options))))
    live = await frames(record(copy, deltas, path))
    assert any(isinstance(event, unspool.CallEnd) for frame in live for event in frame)
    assert await frames(replay(path)) == live


@pytest.mark.parametrize("change", [{"mode": "incremental"}, {"limits": Limits(calls=1)}])
async def test_a_changed_keyword_counts_and_is_recorded(change, tmp_path):
    settings = settings_for("hermes", calls="complete", new_id=lambda: "id")
    deltas, path = list(format_for("hermes").write(SAMPLE)), tmp_path / "turn.jsonl"
    live = await frames(record(by_hand(settings, **change), deltas, path))
    assert live != await frames(by_hand(settings)(deltas))
    assert await frames(replay(path)) == live


def test_settings_take_the_arguments_of_pipeline_for():
    theirs, own = get_type_hints(unspool.pipeline_for), get_type_hints(settings_for)
    own |= get_type_hints(*get_args(own.pop("options")))
    del theirs["validate"]  # it adds a stage, and sets up none of these
    assert own | {"return": Pipeline} == theirs
    with pytest.raises(TypeError, match="unexpected keyword argument 'validate'"):
        settings_for("hermes", validate=True)


def test_settings_have_the_defaults_of_pipeline_for():
    assert settings_for("kimi_k2").origin == unspool.pipeline_for("kimi_k2").origin
