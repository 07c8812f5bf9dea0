"""Replay many recordings or raw outputs, and report what went wrong in them."""

import argparse
import os
import shutil
import stat
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from rich.console import Console
from rich.progress import Progress

from unspool.cli.checking.batches import Entry, find_files
from unspool.cli.checking.snapshot import Change, compare, describe, read_snapshot, write_snapshot
from unspool.cli.checking.survey import Finding, Plan, Report, survey
from unspool.cli.checking.workers import cores
from unspool.cli.files import open_input
from unspool.cli.replay import add_pipeline_arguments, pipeline_options
from unspool.cli.terminal import inert, print_json
from unspool.events import SourceError, UsageError
from unspool.model.build import pipeline_for
from unspool.model.loading import load
from unspool.recordings.text_files import create_private
from unspool.requests.tools import copy_tools, read_choice

_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help='a file, a folder, or "-" for standard input'
    )
    add_pipeline_arguments(parser)
    parser.add_argument("--jobs", type=int, default=cores(), metavar="N", help="default: all cores")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--fast", action="store_true", help="do not test other chunkings")
    parser.add_argument(
        "--snapshot",
        metavar="F",
        help="compare each message with this file, or write it if it is missing",
    )
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        choices=("cut", "malformed"),
        help="exit with 0 in spite of such calls; may be repeated",
    )


def run(options: argparse.Namespace) -> int:
    if options.jobs < 1:
        raise UsageError(f"--jobs must be at least 1, not {options.jobs}")
    defaults = pipeline_options(options)
    # A wrong argument fails once, not for each stream.
    copy_tools(defaults.get("tools", []))
    read_choice(defaults.get("tool_choice"))
    model, template = None, defaults.pop("template", None)
    if options.model or template:
        model = load(
            options.model or "", tokenizer=defaults.get("tokenizer"), template=template
        ).format
        pipeline_for(model, **defaults)
    snapshot = options.snapshot
    if snapshot in ("", "-"):
        raise UsageError("--snapshot needs the name of a file")
    pinned = read_snapshot(snapshot) if snapshot and os.path.lexists(snapshot) else None
    plan = Plan(model, defaults, options.fast, keeps_pins=bool(snapshot))
    bar = Progress(console=Console(stderr=True), transient=True)
    with TemporaryDirectory(prefix="unspool-") as scratch:
        files = _files(options.paths, scratch)
        if snapshot:
            files = _to_pin(files, options.paths, snapshot)
        task = bar.add_task("checking", total=sum(file.size for file in files))
        with bar if sys.stderr.isatty() else nullcontext():
            report, pins = survey(files, plan, options.jobs, lambda n: bar.advance(task, n))
    changes = [] if pinned is None else list(compare(pinned, pins))
    _print(report, changes, options)
    failed = bool(report.unreadable.count or report.chunking.count)
    if not snapshot:
        kinds = {"cut", "malformed"} - set(options.allow)
        return int(failed or any(getattr(report.calls, kind) for kind in kinds))
    if pinned is not None:
        verdict = _verdict(changes, snapshot)
    elif failed or not pins:
        raise SourceError(f"{snapshot} was not written, since the check failed or found no stream")
    else:
        write_snapshot(snapshot, pins)
        verdict = f"wrote {snapshot}"
    if not options.json:
        print(f"\nsnapshot: {inert(verdict)}")
    return int(failed or bool(changes))


def _print(report: Report, changes: list[Change], options: argparse.Namespace) -> None:
    if options.json:
        untested = {"chunking": None} if options.fast else {}
        pinned = {"changes": msgspec.to_builtins(changes)} if options.snapshot else {}
        print_json(msgspec.to_builtins(report) | untested | pinned, indent=2)
        return
    if options.snapshot:
        report.diagnostics = {}  # they are pinned, and would bury the changes
    lines = list(_describe(report, options.fast))
    for change in changes:
        lines += ["", *describe(change)]
    for line in lines:
        print(inert(line).replace("\n", "\\n"))


def _verdict(changes: list[Change], snapshot: str) -> str:
    if not changes:
        return f"every message is as in {snapshot}"
    kinds = Counter(change.kind for change in changes)
    counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
    return f"{counts}. If that is right, delete {snapshot} and run this again."


def _to_pin(files: list[Entry], paths: list[str], snapshot: str) -> list[Entry]:
    """All but the snapshot itself, named from where the paths part, so that they can be moved."""
    root, own = os.path.commonpath(map(os.path.abspath, paths)), os.path.realpath(snapshot)
    files = [file for file in files if os.path.realpath(file.path) != own]
    if len(paths) == 1 and not os.path.isdir(root):
        return files
    return [f._replace(pinned_as=Path(os.path.relpath(f.name, root)).as_posix()) for f in files]


def _files(paths: list[str], scratch: str) -> list[Entry]:
    """Each file once. A pipe is saved first, since telling a file's kind takes a first reading."""
    found: dict[str, Entry] = {}
    for number, path in enumerate(dict.fromkeys(paths)):
        name = path
        if path == "-" or _is_pipe(path):
            source, name = open_input(path)
            path = os.path.join(scratch, str(number))
            with source, create_private(path) as copy:
                shutil.copyfileobj(source, copy)
        for file in find_files(path, name):
            found.setdefault(os.path.abspath(file.path), file)
    return list(found.values())


def _is_pipe(path: str) -> bool:
    return os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)


def _describe(report: Report, fast: bool) -> Iterator[str]:
    yield f"{'':8}{'complete':>10}{'cut':>10}{'malformed':>11}"
    for title, counts in (("streams", report.streams), ("calls", report.calls)):
        yield f"{title:8}{counts.complete:>10,}{counts.cut:>10,}{counts.malformed:>11,}"
    sections = {"depends on chunking": report.chunking, "unreadable": report.unreadable}
    yield ""
    for title, findings in (report.diagnostics | sections).items():
        is_untested = fast and findings is report.chunking
        yield f"{title}: not tested" if is_untested else f"{title}: {findings.count:,}"
        for finding in findings.examples[:_SHOWN]:
            yield f"  {_place(finding)}: {finding.message}"
            if finding.raw:
                yield f"    {finding.raw!r}"
        if title in sections and findings.count > _SHOWN:
            yield f"  and {findings.count - _SHOWN:,} more; see --json"


def _place(finding: Finding) -> str:
    line = "" if finding.line is None else f", line {finding.line}"
    return finding.file + line + (f" ({finding.id:.80})" if finding.id else "")
