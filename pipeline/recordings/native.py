"""Reads unspool's own recordings."""

import json
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from unspool.events import TokenDelta
from unspool.recordings.lines import TAG, VERSION, CallId, End, Header, Line, Step
from unspool.recordings.recording import RecordedVocabulary, Recording
from unspool.recordings.text_files import UnreadableFile, json_fault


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
