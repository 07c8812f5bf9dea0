"""Pins the message of each stream in a file, and tells what has changed since.

The file is JSON Lines: a header, and then a line for each stream, sorted so that it diffs well.
"""

import hashlib
import json
import os
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any, Final, Literal

import msgspec

from unspool.cli.checking.rechunking import excerpt_start
from unspool.cli.terminal import inert
from unspool.events import Message, UsageError
from unspool.recordings.recording import Recording
from unspool.recordings.text_files import (
    UnreadableFile,
    create_private,
    json_fault,
    json_value,
    open_binary,
    read_lines,
    valid,
)

_TAG: Final = "unspool_snapshot"
_VERSION: Final = 1
_SHOWN: Final = 120


class Pin(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    """`file` and `id` find a stream again. The rest is its message, less the ids of its calls."""

    file: str = ""
    id: str = ""
    reasoning: str = ""
    content: str = ""
    channels: dict[str, str] = {}
    tool_calls: list[tuple[str, str]] = []
    """The name and the arguments of each."""
    aborted_calls: list[tuple[str | None, str]] = []
    """The name and the code of each."""
    diagnostics: list[str] = []
    finish_reason: str | None


class Change(msgspec.Struct):
    kind: Literal["changed", "added", "missing"]
    file: str
    id: str
    before: dict[str, Any]
    after: dict[str, Any]
    """Like `before`, it has only the fields that differ."""


def pin(message: Message, recording: Recording, file: str, is_row: bool) -> Pin:
    """A row with no id is known by its output, since its line may change."""
    id = (recording.id or _digest(recording)) if is_row else ""
    return Pin(
        file=file,
        id=id,
        reasoning=message.reasoning,
        content=message.content,
        channels=message.channels,
        tool_calls=[(call.name, call.arguments) for call in message.tool_calls],
        aborted_calls=[(call.name, str(call.code)) for call in message.aborted_calls],
        diagnostics=[str(note.code) for note in message.diagnostics],
        finish_reason=message.finish_reason,
    )


def _digest(recording: Recording) -> str:
    output = [delta.text or list(delta.token_ids) for _, delta in recording.steps]
    return "#" + hashlib.sha256(json.dumps(output).encode()).hexdigest()[:12]


def _line(pin: Pin) -> str:
    return inert(json.dumps(msgspec.to_builtins(pin), ensure_ascii=False)) + "\n"


def write_snapshot(path: str, pins: Iterable[Pin]) -> None:
    """The file gets its name only once it is whole, and never replaces another."""
    draft = os.path.join(os.path.dirname(path), f".unspool-{secrets.token_hex(8)}")
    try:
        with create_private(draft) as file:
            file.write(json.dumps({"type": _TAG, "version": _VERSION}).encode() + b"\n")
            file.writelines(line.encode() for line in sorted(map(_line, pins)))
            file.flush()
            os.fsync(file.fileno())
        create_private(path).close()  # claims the name, also where there are no hard links
        os.replace(draft, path)
    except OSError as error:
        raise UsageError(f"the snapshot {path} cannot be written: {error.strerror}") from None
    finally:
        with suppress(OSError):
            os.remove(draft)


def read_snapshot(path: str) -> list[Pin]:
    with open_binary(path) as file:
        lines = (line for line in valid(read_lines(file, path), path) if line[1].strip())
        number, header = next(lines, (1, ""))
        match json_value(header):
            case {"type": tag, "version": version} if tag == _TAG:
                if version != _VERSION:
                    cause = f"it has version {version!r}, and this unspool reads {_VERSION}"
                    raise UnreadableFile(path, number, cause)
            case _:
                cause = "it lacks a snapshot's header; to write a snapshot, name a new file"
                raise UnreadableFile(path, number, cause)
        return [_read_pin(text, path, number) for number, text in lines]


def _read_pin(text: str, path: str, number: int) -> Pin:
    try:
        return msgspec.convert(json.loads(text.strip()), Pin)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        cause = f"the snapshot is damaged ({json_fault(error)}); restore it, or delete it"
        raise UnreadableFile(path, number, cause) from None


def compare(pinned: Iterable[Pin], found: Iterable[Pin]) -> Iterator[Change]:
    """Streams may share an id, as a response's choices do. Their order does not count either."""
    streams: dict[tuple[str, str], tuple[list[Pin], list[Pin]]] = defaultdict(lambda: ([], []))
    for side, pins in enumerate((pinned, found)):
        for one in pins:
            streams[one.file, one.id][side].append(one)
    for (file, id), (old, new) in sorted(streams.items()):
        if old == new:
            continue
        olds, news = Counter(map(_line, old)), Counter(map(_line, new))
        for was, now in zip_longest(
            sorted((olds - news).elements()), sorted((news - olds).elements())
        ):
            before, after = json.loads(was or "{}"), json.loads(now or "{}")
            same = {"file", "id", *(name for name in before if before[name] == after.get(name))}
            yield Change(
                "changed" if was and now else "missing" if was else "added",
                file,
                id,
                {name: value for name, value in before.items() if name not in same},
                {name: value for name, value in after.items() if name not in same},
            )


def describe(change: Change) -> Iterator[str]:
    yield f"{change.kind}: {', '.join(filter(None, (change.file, change.id))) or 'the stream'}"
    for name in change.before | change.after:
        old, new = _spelled(change.before.get(name)), _spelled(change.after.get(name))
        start = excerpt_start(old, new)
        for sign, text in (("-", old), ("+", new)):
            if text:
                head, tail = "..." * (start > 0), "..." * (len(text) > start + _SHOWN)
                yield f"  {sign} {name}: {head}{text[start : start + _SHOWN]}{tail}"


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(
            item if isinstance(item, str) else "{}({})".format(*item) for item in value
        )
    return "" if value is None else repr(value)
