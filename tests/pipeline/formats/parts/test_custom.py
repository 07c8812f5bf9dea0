"""A format of one's own, through public names alone."""

import pickle
import subprocess
import sys

import pytest

import unspool
from unspool import Message, ToolCall
from unspool.formats import Format, HeaderJson, Start, register, registry, think_tags
from unspool.testing import check_round_trip

HOUSE = Format(
    "house",
    (r"acme-[0-9]+b",),
    Start.REASONING,
    channels=think_tags("[plan]", "[/plan]", extra={"sources": ("[cite]", "[/cite]")}),
    calls=HeaderJson(call=("[run]", "[/run]"), arguments="[with]"),
    stop=("[done]",),
)


def test_an_extra_channel_runs_on_the_stock_stages():
    calls = [ToolCall("", "f", '{"a": "[/run]"}'), ToolCall("", "g", "{}")]
    message = Message("why", "so [1]", calls, channels={"sources": "a book"})
    assert check_round_trip(HOUSE, message).finish_reason == "tool_calls"
    pipeline = pickle.loads(pickle.dumps(unspool.pipeline_for(HOUSE)))
    frame = pipeline.parser().feed("[/plan]a[cite]b[/cite]c")
    assert frame[1:] == [
        unspool.ContentDelta("a"),
        unspool.ChannelDelta("sources", "b"),
        unspool.ContentDelta("c"),
    ]


def test_a_registered_format_is_found_by_model_id(monkeypatch):
    monkeypatch.setattr(registry, "_formats", dict(registry._formats))
    register(HOUSE)
    assert unspool.formats.format_for("/models/Acme_7B-AWQ") is HOUSE


def test_the_round_trip_check_can_fail():
    with pytest.raises(AssertionError, match="and not"):
        check_round_trip(HOUSE, Message(content="a[done]b"))


def test_another_package_adds_a_format_through_an_entry_point(tmp_path):
    (tmp_path / "acme.py").write_text(
        "from unspool.formats import format_for\n"
        "ACME = format_for('hermes').replace(name='acme', models=['acme'])\n"
    )
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info" / "METADATA").write_text("Name: acme\nVersion: 1\n")
    entries = "[unspool.formats]\nbroken = absent:X\nacme = acme:ACME\n"
    (tmp_path / "acme-1.dist-info" / "entry_points.txt").write_text(entries)
    code = "import unspool; print(unspool.formats.format_for('Acme-Qwen3').name)"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "acme\n"
    assert "absent:X cannot be loaded" in done.stderr
