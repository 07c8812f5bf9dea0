"""Opens a file to replay, whichever kind it is."""

import os
from io import BufferedIOBase
from itertools import islice
from typing import Any

from unspool.events import TokenDelta
from unspool.model.loading import ModelSource
from unspool.recordings.capture import capture_of, sse_chunks
from unspool.recordings.file_kinds import Contents, Kind, identify
from unspool.recordings.native import read_native
from unspool.recordings.outputs import read_row
from unspool.recordings.recording import Recording
from unspool.recordings.text_files import Lines, UnreadableFile, open_binary, valid
from unspool.runtime.runner import Stream


def replay(
    file: str | os.PathLike[str],
    model: ModelSource | None = None,
    *,
    pace: bool = False,
    **options: Any,
) -> Stream:
    """The frames of a saved stream. `options` are those of `pipeline_for`, and override its own."""
    recording = open_recording(file)
    return recording.pipeline(model, **options)(recording.deltas(pace=pace))


def open_recording(file: str | os.PathLike[str]) -> Recording:
    """Read a recording, a capture, plain text, or a file with one output."""
    name = os.fspath(file)
    with open_binary(name) as binary:
        recording = read_recording(binary, name)
        recording.steps = list(recording.steps)
    return recording


def read_recording(file: BufferedIOBase, name: str) -> Recording:
    """Like `open_recording`, but a capture's steps are read as they are asked for, and once."""
    contents = identify(file, name)
    if contents.kind is not Kind.OUTPUTS:
        return read_stream(contents, name)
    found = (one for number, row in rows(contents) for one in read_row(row, name, number, True))
    first, *others = islice(found, 2)
    if others:
        cause = "it holds several outputs; the commands `replay` and `check` read such files"
        raise UnreadableFile(name, None, cause)
    return first


def has_rows(contents: Contents) -> bool:
    """Whether the commands read it with `rows`, and not with `read_stream`."""
    return contents.kind in (Kind.OUTPUTS, Kind.OTHER_DATA)


def rows(contents: Contents) -> Lines:
    return ((number, line) for number, line in contents.lines if not line.isspace())


def read_stream(contents: Contents, name: str) -> Recording:
    """The whole file as one stream."""
    if contents.kind is Kind.RECORDING:
        return read_native(contents.lines, name)
    if contents.kind is Kind.CAPTURE:
        return capture_of(sse_chunks(contents.lines, name), name)
    text = "".join(line for _, line in valid(contents.lines, name))
    return Recording([(0.0, TokenDelta(_as_written(text), (), "stop"))])


def _as_written(text: str) -> str:
    """Undo what saving adds: another line ending throughout, and one at the end."""
    if "\n" not in text:
        text = text.replace("\r", "\n")
    elif text.count("\n") == text.count("\r\n"):
        text = text.replace("\r\n", "\n")
    return text.removesuffix("\n")
