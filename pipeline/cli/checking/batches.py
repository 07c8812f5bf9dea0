"""Finds the streams in files and folders, and deals them out in small batches."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Final, NamedTuple

from unspool.recordings.file_kinds import identify
from unspool.recordings.reading import has_rows, rows
from unspool.recordings.text_files import UnreadableFile, open_binary

_BATCH_STREAMS: Final = 64
_BATCH_SIZE: Final = 1 << 18


class Entry(NamedTuple):
    """A file, one `line` of it with its `text`, or the `fault` that stands in their place."""

    path: str
    name: str
    size: int = 0
    line: int | None = None
    text: str | None = None
    fault: str | None = None
    pinned_as: str = ""
    """The file's name in a snapshot."""


def find_files(path: str, name: str) -> list[Entry]:
    """The file itself, or those in a folder that are not hidden, in the order of their names."""
    try:
        if not os.path.isdir(path):
            return [Entry(path, name, os.path.getsize(path))]
        found = _files_in(path)
    except OSError as error:
        return [Entry(path, name, fault=error.strerror)]
    return found or [Entry(path, name, fault="the folder has no files")]


def _files_in(folder: str) -> list[Entry]:
    found: list[Entry] = []
    for child in sorted(os.scandir(folder), key=lambda child: child.name):
        if child.name.startswith("."):
            continue
        try:
            # Links to folders can form a loop, and a pipe would never end.
            if child.is_dir(follow_symlinks=False):
                found += _files_in(child.path)
            elif child.is_file() or not os.path.exists(child):
                found.append(Entry(child.path, child.path, child.stat().st_size))
        except OSError as error:
            found.append(Entry(child.path, child.path, fault=error.strerror))
    return found


def batches(files: Iterable[Entry]) -> Iterator[list[Entry]]:
    batch, size = [], 0
    for entry in chain.from_iterable(map(_streams, files)):
        batch.append(entry)
        size += entry.size
        if len(batch) == _BATCH_STREAMS or size >= _BATCH_SIZE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _streams(file: Entry) -> Iterator[Entry]:
    if file.fault:
        yield file
        return
    try:
        with open_binary(file.path) as binary:
            contents = identify(binary, file.name)
            if not has_rows(contents):
                yield file
                return
            for number, text in rows(contents):
                yield file._replace(size=len(text.encode(errors="replace")), line=number, text=text)
    except UnreadableFile as error:
        _, line, cause = error.args
        yield file._replace(size=0, line=line, fault=cause)
    except OSError as error:
        yield file._replace(size=0, fault=error.strerror or str(error))
