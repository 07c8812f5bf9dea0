"""The design's promises, as checks that hold for any output at all."""

import json

import msgspec

import unspool
from support.streams import deliveries, frames_of, gather
from unspool import ArgumentsDelta, CallAborted, CallEnd, CallStart, Code, Finish
from unspool.events import Marker, Text


def strict_object(text):
    """The pairs of a JSON object, or None if `text` is not one."""

    def refuse(constant):
        raise ValueError(constant)

    try:
        json.loads(text, parse_int=str, parse_constant=refuse).keys()
    except (ValueError, AttributeError):
        return None
    return json.loads(text, parse_int=str, object_pairs_hook=list)


def check_calls(frames):
    """Nothing is invented: each start has one ending, and only a complete call is valid JSON."""
    events = [event for frame in frames for event in frame]
    assert [type(event) for event in events].count(Finish) == 1
    assert type(events[-1]) is Finish
    current, started, ids = None, 0, set()
    for event in events:
        assert not isinstance(event, Text | Marker)
        assert getattr(event, "text", None) != ""
        if isinstance(event, CallStart):
            assert current is None
            assert event.index == started
            assert event.name
            assert event.id not in {"", *ids}
            current, started, fragments = event, started + 1, []
            ids.add(event.id)
        elif isinstance(event, ArgumentsDelta):
            assert event.index == current.index
            fragments.append(event.text)
        elif isinstance(event, CallEnd):
            assert (event.index, event.name, event.id) == (current.index, current.name, current.id)
            assert event.arguments == "".join(fragments)
            pairs = strict_object(event.arguments)
            if len(last := dict(pairs)) < len(pairs):  # allowed with one value, and a diagnostic
                assert all(value == last[name] for name, value in pairs)
                assert any(getattr(e, "code", None) == Code.REPEATED_ARGUMENT for e in events)
            current = None
        elif isinstance(event, CallAborted) and event.index is not None:
            assert (event.index, event.id) == (current.index, current.id)
            assert strict_object("".join(fragments)) is None
            current = None
    assert current is None


def check_scanner_keeps_all(pipeline, chunks):
    with unspool.Pipeline(pipeline.stages[0]).parser() as parser:
        events = [event for chunk in chunks for event in parser.feed(chunk)] + parser.finish()
    assert "".join(e.text for e in events if isinstance(e, Text | Marker)) == "".join(chunks)


def everything_in(message):
    return json.dumps(msgspec.to_builtins(message), ensure_ascii=False)


def check_any_ids(model, ids, seed=0, **options):
    """Promises 1 and 3 for each delivery of any tokens. Returns their one message."""
    cuttings = deliveries(options["tokenizer"], ids, seed)
    runs = [frames_of(model, deltas, **options) for deltas in cuttings]
    message = gather(runs[0])
    for frames in runs:
        check_calls(frames)
        assert gather(frames) == message
    return message


def check_any_output(model, chunks, finish_reason="stop", **options):
    """Promises 1 to 3 and 7 for one cutting of any text. Returns its message."""
    whole = gather(frames_of(model, ["".join(chunks)], finish_reason, **options))
    frames = frames_of(model, chunks, finish_reason, **options)
    assert gather(frames) == whole
    check_calls(frames)
    check_scanner_keeps_all(unspool.pipeline_for(model, **options), chunks)
    return whole
