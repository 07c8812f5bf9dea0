"""Reads text files as people save them, and creates files that only their owner can read."""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import cast

from unspool.events import SourceError

Lines = Iterator[tuple[int, str]]
"""Pieces of a file's text, each with the number of the line on which it begins."""

NOT_UNICODE = "it is not valid UTF-8 or UTF-16; save it as UTF-8"
has_bad_bytes = re.compile("[\udc80-\udcff]").search
"""Decoding keeps a byte that is not text as one of these, so that its line can be refused."""

_bad_before_the_end = re.compile("[\udc80-\udcff][^\udc80-\udcff]").search
_space = re.compile(r"\s*")


class UnreadableFile(SourceError):
    """A file is not what it must be. The message gives the line and the cause."""

    def __init__(self, name: str, line: int | None, cause: str) -> None:
        super().__init__(name, line, cause)

    def __str__(self) -> str:
        name, line, cause = self.args
        return f"{name}: {cause}" if line is None else f"{name}, line {line}: {cause}"


def create_private(path: str | os.PathLike[str]) -> io.BufferedWriter:
    """A new file for its owner alone. It raises `FileExistsError` rather than replace one."""
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def open_binary(name: str) -> io.BufferedReader:
    try:
        return open(name, "rb")
    except OSError as error:
        raise UnreadableFile(name, None, error.strerror or str(error)) from None


def read_lines(file: io.BufferedReader, name: str) -> Lines:
    """Each line with its ending, as soon as it has arrived. Bad bytes spoil only their own line."""
    encoding = json.detect_encoding(file.peek(4))
    with io.TextIOWrapper(file, encoding, "surrogateescape", newline="") as text:
        try:
            for number, line in enumerate(_join_endings(text), 1):
                yield number, line.lstrip("\ufeff") if number == 1 else line
        except UnicodeDecodeError:
            raise UnreadableFile(name, None, NOT_UNICODE) from None


def _join_endings(lines: Iterable[str]) -> Iterator[str]:
    """CR CR LF, which Windows makes of the CRLF that HTTP sends, ends one line and not two."""
    held = ""
    for line in lines:
        if held and line.strip("\r\n"):
            yield held
            held = ""
        held += line
        if not held.endswith("\r"):
            yield held
            held = ""
    if held:
        yield held


def valid(lines: Iterable[tuple[int, str]], name: str, may_be_cut: bool = False) -> Lines:
    """The same lines, for a reader that cannot do without one of them.

    A stream that `may_be_cut` can end inside a character. Its reader finds that line unfinished.
    """
    is_bad = _bad_before_the_end if may_be_cut else has_bad_bytes
    for number, line in lines:
        if not line.isascii() and is_bad(line):
            raise UnreadableFile(name, number, NOT_UNICODE)
        yield number, line


def json_items(text: str, number: int = 1) -> Lines:
    """The text of each item of a JSON array, or of each of several values in a row.

    From where the JSON is damaged, the rest is one last item, whose reader reports the fault.
    """
    text = re.sub(r"\r\n?", "\n", text)
    decoder, at, counted, in_array = json.JSONDecoder(), 0, 0, False
    while (at := cast(re.Match[str], _space.match(text, at)).end()) < len(text):
        if text[at] in (",]" if in_array else "["):
            in_array, at = text[at] != "]", at + 1
            continue
        try:
            end = decoder.raw_decode(text, at)[1]
        except (ValueError, RecursionError):
            end, in_array = len(text), False
        number += text.count("\n", counted, at)
        yield number, text[at:end]
        counted, at = at, end
    if in_array:
        yield number + text.rstrip().count("\n", counted), ""  # the array was cut off


def json_value(text: str) -> object:
    """None if the text is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def json_fault(error: Exception) -> str:
    """Why text is not JSON, without the line, which the caller counts."""
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return "it nests too deeply" if isinstance(error, RecursionError) else str(error)
