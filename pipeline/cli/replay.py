"""Replay a recording, a capture, plain text, or a file of outputs."""

import argparse
from collections.abc import AsyncIterable
from typing import Any

import anyio
import msgspec

from unspool.cli.explaining.view import explain
from unspool.cli.files import open_input, read_tools
from unspool.cli.pretty import PrettyView
from unspool.cli.terminal import complain, inert, print_json
from unspool.events import Code, Diagnostic, Frame, MessageBuilder, SourceError, UsageError
from unspool.model.loading import load
from unspool.model.stream_setup import CALL_MODES
from unspool.recordings import Recording, UnreadableFile
from unspool.recordings.file_kinds import identify
from unspool.recordings.outputs import read_row
from unspool.recordings.reading import has_rows, read_stream, rows
from unspool.tokenizers import load_tokenizer
from unspool.wire import ChatEncoder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help='the file, or "-" for standard input')
    add_pipeline_arguments(parser)
    parser.add_argument("--calls", choices=CALL_MODES, help="when a call leaves")
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--to", choices=_VIEWS, default="pretty", help="default: pretty")
    view.add_argument(
        "--explain", action="store_true", help="show the raw text, and how each piece was read"
    )
    parser.add_argument("--pace", action="store_true", help="keep a recording's own timing")


def add_pipeline_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="M", help="a model id or a format; recordings know it")
    parser.add_argument("--tools", metavar="F", help="a JSON file: the tools, or their request")
    parser.add_argument(
        "--thinking", action=argparse.BooleanOptionalAction, help="the request's thinking switch"
    )
    parser.add_argument("--tokenizer", metavar="DIR", help="a tokenizer's folder or hub id")
    parser.add_argument("--template", metavar="F", help="a chat template, to learn the format from")


def pipeline_options(options: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `pipeline_for` that the command line sets."""
    tokenizer = options.tokenizer or None
    if options.model:
        tokenizer = load(options.model, tokenizer, options.template).vocabulary
    elif tokenizer:
        tokenizer = load_tokenizer(tokenizer)
    given = {
        **(read_tools(options.tools) if options.tools else {}),
        "thinking": options.thinking,
        "template": options.template,
        "tokenizer": tokenizer,
    }
    return {name: value for name, value in given.items() if value is not None}


def run(options: argparse.Namespace) -> int:
    overrides = pipeline_options(options) | ({"calls": options.calls} if options.calls else {})
    file, name = open_input(options.file)
    status = 0
    with file:
        contents = identify(file, name)
        if not has_rows(contents):
            _play(read_stream(contents, name), name, options, overrides)
            return 0
        for number, row in rows(contents):
            try:
                for recording in read_row(row, name, number, "tokenizer" in overrides):
                    _play(recording, f"{name}, line {number}", options, overrides)
            except SourceError as error:  # the other rows are still played
                complain(str(error))
                status = 1
    return status


def _play(
    recording: Recording, name: str, options: argparse.Namespace, overrides: dict[str, Any]
) -> None:
    model = options.model or recording.model
    if not (model or options.template):
        raise UsageError(f"{name} does not say which model wrote it: give --model")
    if options.explain:
        explain(recording, name, options.model, overrides)
        return
    pipeline = recording.pipeline(options.model, **overrides)
    frames = pipeline(recording.deltas(pace=options.pace))
    anyio.run(_VIEWS[options.to], frames, recording, model or "model")
    if options.to != "pretty" and recording.incomplete:
        complain(recording.incomplete)


async def _pretty(frames: AsyncIterable[Frame], recording: Recording, model: str) -> None:
    view = PrettyView()
    try:
        async for frame in frames:
            view.show(frame)
    finally:
        view.close()


async def _events(frames: AsyncIterable[Frame], recording: Recording, model: str) -> None:
    async for frame in frames:
        for event in frame:
            print_json(msgspec.to_builtins(event))


async def _message(frames: AsyncIterable[Frame], recording: Recording, model: str) -> None:
    builder, failure = MessageBuilder(), None
    try:
        async for frame in frames:
            builder.add(frame)
            _report_diagnostics(frame)
    except UnreadableFile:
        raise
    except SourceError as error:
        failure = error
    print_json(builder.message().to_openai(), indent=2)
    if failure is not None:
        raise failure


async def _chat(frames: AsyncIterable[Frame], recording: Recording, model: str) -> None:
    encoder = ChatEncoder(model, id=recording.id)

    def write(data: bytes) -> None:
        print(inert(data.decode()), end="", flush=True)

    try:
        async for frame in frames:
            write(encoder.feed_sse(frame))
            _report_diagnostics(frame)
    except SourceError as error:
        write(encoder.sse(encoder.fail(str(error))))
        raise
    write(encoder.finish_sse())


def _report_diagnostics(frame: Frame) -> None:
    """For the views that have no place for them."""
    for event in frame:
        if isinstance(event, Diagnostic) and event.code is not Code.INCOMPLETE_RECORDING:
            raw = f" {event.raw!r:.200}" if event.raw else ""
            complain(f"{event.code}: {event.message}{raw}")


_VIEWS = {"pretty": _pretty, "events": _events, "message": _message, "chat": _chat}
