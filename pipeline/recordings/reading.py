"""Opens a file to replay, whichever kind it is, and reads unspool's own recordings."""

import json
import os
import re
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from unspool.events import TokenDelta
from unspool.model.loading import ModelSource
from unspool.recordings.capture import capture_of, sse_chunks
from unspool.recordings.file_kinds import Contents, Kind, identify
from unspool.recordings.lines import TAG, VERSION, CallId, End, Header, Line, Step
from unspool.recordings.outputs import read_row
from unspool.recordings.recording import RecordedVocabulary, Recording
from unspool.recordings.text_files import Lines, UnreadableFile, json_fault, open_binary, valid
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
    return Recording([(0.0, TokenDelta(_as_written(text, name), (), "stop"))])


def _as_written(text: str, name: str) -> str:
    """Undo what saving adds: another line ending throughout, and one at the end."""
    pieces = re.split(r"((?<!\r)\r*\n)" if "\n" in text else r"(\r)", text)
    if not pieces[-1]:
        del pieces[-2:]
    for number, ending in enumerate(pieces[1::2], 1):
        if ending != pieces[1]:  # the model may have written either, and so may an editor
            cause = "its line ends are mixed; save it with one kind, or as a JSON string"
            raise UnreadableFile(name, number, cause)
    return "\n".join(pieces[::2])


def read_native(lines: Iterator[tuple[int, str]], name: str) -> Recording:
    parsed = _parse(lines, name)
    number, header = next(parsed, (1, None))
    if not isinstance(header, Header):
        raise UnreadableFile(name, number, "the recording's header is missing or cut off")
    steps: list[tuple[float, TokenDelta]] = []
    recording = Recording(steps, header.id, header.setup.model, "cut", setup=header.setup)
    pieces: dict[int, bytes] = {}
    spaces: dict[int, int] = {}
    if header.controls is not None:
        recording.vocabulary = RecordedVocabulary(header.controls, pieces, spaces)
    for number, line in parsed:
        if isinstance(line, Header) or recording.ending != "cut":
            cause = "the recording has already ended; keep one recording in a file"
            raise UnreadableFile(name, number, cause)
        if isinstance(line, Step):
            for token_id, piece in line.pieces.items():
                pieces[token_id] = (
                    piece.encode(errors="replace") if isinstance(piece, str) else bytes(piece)
                )
            if line.added_spaces and line.token_ids:
                spaces[line.token_ids[0]] = line.added_spaces
            extras = line.finish_reason, line.stop, line.logprobs, line.usage
            steps.append((line.time, TokenDelta(line.text, tuple(line.token_ids), *extras)))
        elif isinstance(line, CallId):
            recording.call_ids.append(line.id)
        elif isinstance(line, End):
            if (stopped := line.stopped) is not None:
                recording.stopped = stopped
                steps[:] = [(time, replace(d, finish_reason=None, stop=None)) for time, d in steps]
                steps.append((line.time, TokenDelta("", (), stopped.reason, stopped.stop or "")))
            recording.ending = line.outcome
            recording.error = line.error and f"the recorded source failed: {line.error}"
    return recording


def _parse(lines: Iterator[tuple[int, str]], name: str) -> Iterator[tuple[int, Line]]:
    for number, text in lines:
        if not text.strip():
            continue
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            # A crash can leave half a line, but only as the last.
            if text.lstrip().startswith(("{", "\0")) and not any(rest.strip() for _, rest in lines):
                return
            raise UnreadableFile(name, number, f"it is not JSON: {json_fault(error)}") from None
        version = (
            data.get("version") if isinstance(data, dict) and data.get("type") == TAG else None
        )
        if isinstance(version, int) and version != VERSION:
            cause = f"it has version {version}, and this unspool reads up to {VERSION}; upgrade"
            raise UnreadableFile(name, number, cause)
        try:
            yield number, msgspec.convert(data, Line, str_keys=True)
        except (ValueError, msgspec.ValidationError, RecursionError) as error:
            raise UnreadableFile(name, number, str(error)) from None
