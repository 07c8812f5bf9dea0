"""Opens a file to replay, whichever of the three kinds it is."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedIOBase
from itertools import chain
from typing import Any

from unspool.events import TokenDelta
from unspool.formats import Format
from unspool.recordings.capture import read_capture
from unspool.recordings.chunks import error_message
from unspool.recordings.lines import TAG
from unspool.recordings.native import read_native
from unspool.recordings.recording import Recording
from unspool.recordings.text_files import UnreadableFile, read_lines
from unspool.runtime.runner import Stream

_status_line = re.compile(r"HTTP/[0-9.]+ ([0-9]{3})\b").match
_sse_data = re.compile(r"\s*data: ?(\{|\[DONE\])").match
_sse_other = re.compile(r"\s*(:|event:|id:|retry:|$)").match
own_line = re.compile(rf'\s*\{{.*"type":\s*"({TAG}|delta)"').match
_chunk = re.compile(r'\s*\{.*"(choices"\s*:\s*\[\s*[]{]|meta_info"|tokens_predicted")', re.S).match
_error = re.compile(r'\s*\{\s*("error"\s*:\s*\{.*"message"|"object"\s*:\s*"error")', re.S).match


def replay(
    file: str | os.PathLike[str],
    model: str | Format | None = None,
    *,
    pace: bool = False,
    **options: Any,
) -> Stream:
    """The frames of a saved stream. `options` are those of `pipeline_for`, and override its own."""
    recording = open_recording(file)
    return recording.pipeline(model, **options)(recording.deltas(pace=pace))


def open_recording(file: str | os.PathLike[str]) -> Recording:
    """Read a recording, an engine's SSE capture, or plain text."""
    name = os.fspath(file)
    with open_binary(name) as binary:
        recording = read_recording(binary, name)
        recording.steps = list(recording.steps)
    return recording


def open_binary(name: str) -> BufferedIOBase:
    try:
        return open(name, "rb")
    except OSError as error:
        raise UnreadableFile(name, None, error.strerror or str(error)) from None


def read_recording(file: BufferedIOBase, name: str) -> Recording:
    """Like `open_recording`, but a capture's steps are read as they are asked for, and once."""
    lines = enumerate(read_lines(file, name), 1)
    seen = _skip_http_headers(lines, name)
    while seen and _sse_other(seen[-1][1]) and (following := next(lines, None)):
        seen.append(following)
    first = seen[-1][1] if seen else ""
    if own_line(first):
        return read_native(chain(seen, lines), name)
    if _sse_data(first) or (_chunk(first) and _is_json(first)):
        return read_capture(chain(seen, lines), name)

    seen += lines
    text = "".join(line for _, line in seen)
    if not text:
        raise UnreadableFile(name, None, "it is empty")
    if f'{{"type": "{TAG}"'.startswith(text.strip()) and len(text.strip()) > 10:
        raise UnreadableFile(name, 1, "the recording's header is cut off")
    if (_chunk(text) or _error(text)) and _is_json(text):
        return read_capture(iter([(seen[0][0], text)]), name)
    for number, line in seen:
        if "\0" in line:
            raise UnreadableFile(name, number, "it holds a NUL byte, so it is not text")
        # Taking a damaged capture for the model's own words would be a silent misreading.
        if (_sse_data(line) and _chunk(line.partition(":")[2])) or f'"{TAG}"' in line:
            cause = "a capture or a recording must begin its file, and keep each entry on one line"
            raise UnreadableFile(name, number, cause)
    return Recording([(0.0, TokenDelta(_as_written(text)))])


def _skip_http_headers(lines: Iterator[tuple[int, str]], name: str) -> list[tuple[int, str]]:
    """Pass over what `curl -i` saves, and return the first line after it."""
    for number, line in lines:
        status = _status_line(line)
        if status is None:
            return [(number, line)]
        for _, header in lines:
            if not header.strip():
                break
        if int(status[1]) >= 400:
            body: Any = "".join(line for _, line in lines).strip()
            with suppress(ValueError, RecursionError):
                body = json.loads(body)
            cause = f"the engine answered with status {status[1]}: {error_message(body):.500}"
            raise UnreadableFile(name, number, cause)
    return []


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _as_written(text: str) -> str:
    """Undo what saving adds: another line ending throughout, and one at the end."""
    if "\n" not in text:
        text = text.replace("\r", "\n")
    elif text.count("\n") == text.count("\r\n"):
        text = text.replace("\r\n", "\n")
    return text.removesuffix("\n")
