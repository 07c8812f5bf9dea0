"""Replays many streams and adds up what they gave."""

import json
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from typing import Any

from unspool.checking.batches import Entry, batches
from unspool.checking.rechunking import compare_chunkings
from unspool.checking.report import Finding, Report
from unspool.checking.workers import map_in_order
from unspool.events import UnspoolError, UsageError
from unspool.formats import Format, format_for
from unspool.recordings.outputs import Output, read_output
from unspool.recordings.reading import open_binary, read_recording
from unspool.recordings.text_files import UnreadableFile


def survey(
    files: Iterable[Entry],
    model: Format | None,
    options: dict[str, Any],
    jobs: int,
    advance: Callable[[int], None],
) -> Report:
    """`model` and `options` supply what a stream does not say. `advance` is told the bytes done."""
    report = Report()
    check = partial(_check_batch, model=model, options=options)
    with closing(map_in_order(check, batches(files), jobs)) as results:
        for part, size in results:
            report.merge(part)
            advance(size)
    report.diagnostics = dict(sorted(report.diagnostics.items(), key=lambda kv: -kv[1].count))
    return report


def _check_batch(
    batch: list[Entry], model: Format | None, options: dict[str, Any]
) -> tuple[Report, int]:
    report = Report()
    for entry in batch:
        name, line, label = entry.name, entry.line, None
        try:
            recording, models, own = _read(entry, "tokenizer" in options)
            label = recording.id
            if recording.setup is None:
                chosen = _first_known(models, model)
                message, change = compare_chunkings(recording, chosen, options | own)
            else:
                stand_in = model if recording.setup.lacks_format else None
                message, change = compare_chunkings(recording, stand_in, {})
        except UnreadableFile as error:
            report.unreadable.add(Finding(name, error.args[1], label, error.args[2]))
        except Exception as error:  # whatever one stream does, the others are still checked
            expected = isinstance(error, UnspoolError | ValueError | OSError)
            cause = str(error).removeprefix(f"{name}: ") if expected else repr(error)
            report.unreadable.add(Finding(name, line, label, cause[:1000]))
        else:
            report.add(message, name, line, label)
            if change is not None:
                report.chunking.add(Finding(name, line, label, change))
    return report, sum(entry.size for entry in batch)


def _read(entry: Entry, with_ids: bool) -> Output:
    if entry.fault is not None:
        raise UnreadableFile(entry.name, entry.line, entry.fault)
    if entry.text is not None:
        return read_output(entry.text, with_ids)
    with open_binary(entry.path) as file:
        recording = read_recording(file, entry.name)
        # Only a capture is read lazily, and only a recording has a setup.
        plain = isinstance(recording.steps, list) and recording.setup is None
        recording.steps = list(recording.steps)
    if plain and _is_data(entry.name, recording.steps[0][1].text or ""):
        raise ValueError("it is one JSON document: put an output on each line, or name it .txt")
    return Output(recording, [recording.model] if recording.model else [], {})


def _is_data(name: str, text: str) -> bool:
    if name.lower().endswith((".json", ".jsonl", ".ndjson", ".txt")):
        return not name.lower().endswith(".txt")
    try:
        return isinstance(json.loads(text), list)
    except (ValueError, RecursionError):
        return False


def _first_known(models: list[str], otherwise: Format | None) -> Format:
    """A server's alias for its model names no format, and then the next name counts."""
    for model in models:
        with suppress(UsageError):
            return format_for(model)
    if otherwise is None and not models:
        raise UsageError("it does not say which model wrote it: give --model")
    return otherwise or format_for(models[0])  # raises, and says why
