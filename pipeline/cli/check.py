"""Replay many recordings or raw outputs, and report what went wrong in them."""

import argparse
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from tempfile import TemporaryDirectory

import msgspec
from rich.console import Console
from rich.progress import Progress

from unspool.cli.checking.batches import Entry, find_files
from unspool.cli.checking.survey import Finding, Report, survey
from unspool.cli.checking.workers import cores
from unspool.cli.files import open_input
from unspool.cli.replay import add_pipeline_arguments, pipeline_options
from unspool.cli.terminal import inert, print_json
from unspool.events import UsageError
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
    bar = Progress(console=Console(stderr=True), transient=True)
    with TemporaryDirectory(prefix="unspool-") as scratch:
        files = _files(options.paths, scratch)
        task = bar.add_task("checking", total=sum(file.size for file in files))
        with bar if sys.stderr.isatty() else nullcontext():
            report = survey(files, model, defaults, options.jobs, lambda n: bar.advance(task, n))
    if options.json:
        print_json(msgspec.to_builtins(report), indent=2)
    else:
        for line in _describe(report):
            print(inert(line).replace("\n", "\\n"))
    calls = (getattr(report.calls, kind) for kind in {"cut", "malformed"} - set(options.allow))
    return int(bool(report.unreadable.count or report.chunking.count or any(calls)))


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


def _describe(report: Report) -> Iterator[str]:
    yield f"{'':8}{'complete':>10}{'cut':>10}{'malformed':>11}"
    for title, counts in (("streams", report.streams), ("calls", report.calls)):
        yield f"{title:8}{counts.complete:>10,}{counts.cut:>10,}{counts.malformed:>11,}"
    sections = {"depends on chunking": report.chunking, "unreadable": report.unreadable}
    yield ""
    for title, findings in (report.diagnostics | sections).items():
        yield f"{title}: {findings.count:,}"
        for finding in findings.examples[:_SHOWN]:
            yield f"  {_place(finding)}: {finding.message}"
            if finding.raw:
                yield f"    {finding.raw!r}"
        if title in sections and findings.count > _SHOWN:
            yield f"  and {findings.count - _SHOWN:,} more; see --json"


def _place(finding: Finding) -> str:
    line = "" if finding.line is None else f", line {finding.line}"
    return finding.file + line + (f" ({finding.id:.80})" if finding.id else "")
