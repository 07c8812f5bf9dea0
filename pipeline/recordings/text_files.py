"""Reads text files as people save them: with a BOM, in UTF-16, with any line ending."""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import cast

from unspool.events import SourceError

Lines = Iterator[tuple[int, str]]
"""Pieces of a file's text, each with the number of the line on which it begins."""

NOT_UNICODE = "it is not valid UTF-8 or UTF-16; save it as UTF-8"
BAD_BYTES = "\udcff"
"""Stands for bytes that are not text. No valid file decodes to it."""

_space = re.compile(r"\s*")


class UnreadableFile(SourceError):
    """A file is not what it must be. The message gives the line and the cause."""

    def __init__(self, name: str, line: int | None, cause: str) -> None:
        super().__init__(name, line, cause)

    def __str__(self) -> str:
        name, line, cause = self.args
        return f"{name}: {cause}" if line is None else f"{name}, line {line}: {cause}"


def _mark(error: UnicodeError) -> tuple[str, int]:
    """A file that was cut inside its last character is still read up to there."""
    fault = cast(UnicodeDecodeError, error)
    cut = fault.reason in ("unexpected end of data", "truncated data")
    return "\ufffd" if cut else BAD_BYTES, fault.end


codecs.register_error("unspool.mark", _mark)


def open_binary(name: str) -> io.BufferedReader:
    try:
        return open(name, "rb")
    except OSError as error:
        raise UnreadableFile(name, None, error.strerror or str(error)) from None


def read_lines(file: io.BufferedReader) -> Lines:
    """Each line with its ending, as soon as it has arrived. Bad bytes spoil only their own line."""
    encoding = json.detect_encoding(file.peek(4))
    with io.TextIOWrapper(file, encoding, "unspool.mark", newline="") as text:
        for number, line in enumerate(_join_endings(text), 1):
            yield number, line.lstrip("\ufeff") if number == 1 else line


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


def valid(lines: Iterable[tuple[int, str]], name: str) -> Lines:
    """The same lines, for a reader that cannot do without one of them."""
    for number, line in lines:
        if BAD_BYTES in line:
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
