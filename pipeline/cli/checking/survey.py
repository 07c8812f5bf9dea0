"""Replays many streams and adds up what they gave, in a report that does not grow with them."""

from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from typing import Any, Final

import msgspec
from msgspec import field

from unspool.cli.checking.batches import Entry, batches
from unspool.cli.checking.rechunking import compare_chunkings
from unspool.cli.checking.snapshot import Pin, pin
from unspool.cli.checking.workers import map_in_order
from unspool.events import Code, Message, UnspoolError, UsageError
from unspool.events.stream import NATURAL_REASONS
from unspool.formats import Format, format_for
from unspool.recordings.outputs import read_row
from unspool.recordings.reading import read_recording
from unspool.recordings.recording import Recording
from unspool.recordings.text_files import UnreadableFile, open_binary

_LISTED: Final = 1000
_EXCERPT: Final = 200


class Finding(msgspec.Struct, frozen=True):
    """`line` is None for a whole file, and `raw` is the start of the model's text."""

    file: str
    line: int | None
    id: str | None
    message: str
    raw: str = ""


class Findings(msgspec.Struct):
    count: int = 0
    examples: list[Finding] = []

    def add(self, finding: Finding, kept: int = _LISTED) -> None:
        self.merge(Findings(1, [finding]), kept)

    def merge(self, other: "Findings", kept: int = _LISTED) -> None:
        self.count += other.count
        self.examples += other.examples[: kept - len(self.examples)]


class Counts(msgspec.Struct):
    complete: int = 0
    cut: int = 0
    malformed: int = 0

    def merge(self, other: "Counts") -> None:
        self.complete += other.complete
        self.cut += other.cut
        self.malformed += other.malformed


class Report(msgspec.Struct):
    streams: Counts = field(default_factory=Counts)
    calls: Counts = field(default_factory=Counts)
    diagnostics: dict[str, Findings] = {}
    chunking: Findings = field(default_factory=Findings)
    unreadable: Findings = field(default_factory=Findings)

    def add(self, message: Message, file: str, line: int | None, id: str | None) -> None:
        cut = sum(call.code is Code.CUT_CALL for call in message.aborted_calls)
        malformed = len(message.aborted_calls) - cut
        self.calls.merge(Counts(len(message.tool_calls), cut, malformed))
        if malformed:
            self.streams.malformed += 1
        elif cut or message.finish_reason not in NATURAL_REASONS:
            self.streams.cut += 1
        else:
            self.streams.complete += 1
        for note in message.diagnostics:
            finding = Finding(file, line, id, note.message, note.raw[:_EXCERPT])
            self.diagnostics.setdefault(str(note.code), Findings()).add(finding, 1)

    def merge(self, later: "Report") -> None:
        self.streams.merge(later.streams)
        self.calls.merge(later.calls)
        for code, findings in later.diagnostics.items():
            self.diagnostics.setdefault(code, Findings()).merge(findings, 1)
        self.chunking.merge(later.chunking)
        self.unreadable.merge(later.unreadable)


class Plan(msgspec.Struct, frozen=True):
    """`model` and `options` supply what a stream does not say."""

    model: Format | None
    options: dict[str, Any]
    fast: bool
    """No other chunking is tried."""
    keeps_pins: bool


def survey(
    files: Iterable[Entry], plan: Plan, jobs: int, advance: Callable[[int], None]
) -> tuple[Report, list[Pin]]:
    """`advance` is told the bytes done."""
    report, pins = Report(), []
    check = partial(_check_batch, plan=plan)
    with closing(map_in_order(check, batches(files), jobs)) as results:
        for part, more_pins, size in results:
            pins += more_pins
            report.merge(part)
            advance(size)
    report.diagnostics = dict(sorted(report.diagnostics.items(), key=lambda kv: -kv[1].count))
    return report, pins


def _check_batch(batch: list[Entry], plan: Plan) -> tuple[Report, list[Pin], int]:
    report, pins = Report(), []
    for entry in batch:
        name, line, label = entry.name, entry.line, None
        try:
            for recording in _read(entry, "tokenizer" in plan.options):
                label = recording.id
                message, change = _compare(recording, plan)
                report.add(message, name, line, label)
                if plan.keeps_pins:
                    pins.append(pin(message, recording, entry.pinned_as, line is not None))
                if change is not None:
                    report.chunking.add(Finding(name, line, label, change))
        except UnreadableFile as error:
            _, line, cause = error.args
            report.unreadable.add(Finding(name, line, label, cause))
        except Exception as error:  # whatever one stream does, the others are still checked
            expected = isinstance(error, UnspoolError | ValueError | OSError)
            cause = str(error).removeprefix(f"{name}: ") if expected else repr(error)
            report.unreadable.add(Finding(name, line, label, cause[:1000]))
    return report, pins, sum(entry.size for entry in batch)


def _read(entry: Entry, with_ids: bool) -> list[Recording]:
    if entry.fault is not None:
        raise UnreadableFile(entry.name, entry.line, entry.fault)
    if entry.text is not None:
        recordings = read_row(entry.text, entry.name, entry.line or 1, with_ids)
        return [_loaded(recording) for recording in recordings]
    with open_binary(entry.path) as file:
        return [_loaded(read_recording(file, entry.name))]


def _loaded(recording: Recording) -> Recording:
    """Read to the end, since a stream is parsed several times."""
    recording.steps = list(recording.steps)
    return recording


def _compare(recording: Recording, plan: Plan) -> tuple[Message, str | None]:
    if recording.setup is not None:
        model = plan.model if recording.setup.lacks_format else None
        return compare_chunkings(recording, model, {}, plan.fast)
    model = _own_format(recording.model, plan.model)
    return compare_chunkings(recording, model, plan.options | recording.options, plan.fast)


def _own_format(model: str | None, otherwise: Format | None) -> Format:
    """A server's alias for its model names no format, and then `otherwise` counts."""
    if model:
        with suppress(UsageError):
            return format_for(model)
    if otherwise is None and not model:
        raise UsageError("it does not say which model wrote it: give --model")
    return otherwise or format_for(model or "")  # raises, and says why
