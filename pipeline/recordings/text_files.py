"""Reads text files as people save them: with a BOM, in UTF-16, with any line ending."""

import codecs
import json
import re
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import chain

from unspool.events import SourceError

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ARCHIVES = {b"\x1f\x8b": "gzip", b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd"}
# Not `str.splitlines`: engines send U+2028 and its kin unescaped, inside JSON strings.
_line_end = re.compile(r"\r*\n|\r(?=[^\r\n])")


class UnreadableFile(SourceError):
    """A file is not what it must be. The message gives the line and the cause."""

    def __init__(self, name: str, line: int | None, cause: str) -> None:
        super().__init__(name, line, cause)

    def __str__(self) -> str:
        name, line, cause = self.args
        return f"{name}: {cause}" if line is None else f"{name}, line {line}: {cause}"


def read_lines(file: BufferedIOBase, name: str) -> Iterator[str]:
    """Each line with its ending, as soon as it has arrived."""
    head = file.read(4)
    for magic, kind in _ARCHIVES.items():
        if head.startswith(magic):
            raise UnreadableFile(name, None, f"it is a {kind} archive; unpack it first")
    encoding = _encoding(head)
    decoder = codecs.getincrementaldecoder(encoding)()
    parts: list[str] = []
    number, carried = 1, ""
    for block in chain([head], iter(lambda: file.read1(1 << 16), b""), [b""]):
        fault = None
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            text = error.object[: error.start].decode(error.encoding, "replace")
            # A file that was cut inside a character is read up to there.
            if block:
                fault = f"it is not valid {encoding.upper()}; save it as UTF-8"
            else:
                text += "\ufffd"
        text, start = carried + text, 0
        for end in _line_end.finditer(text):
            line = "".join(parts) + text[start : end.end()]
            yield line.lstrip("\ufeff") if number == 1 else line
            parts, start, number = [], end.end(), number + 1
        rest = text[start:].rstrip("\r")
        parts.append(rest)
        carried = text[start + len(rest) :]
        if fault:
            raise UnreadableFile(name, number, fault)
    if last := "".join(parts) + carried:
        yield last.lstrip("\ufeff") if number == 1 else last


def _encoding(head: bytes) -> str:
    for bom, encoding in _BOMS:
        if head.startswith(bom):
            return encoding
    if len(head) == 4 and head.count(0) == 2:
        return "utf-16-le" if head[0] else "utf-16-be"
    return "utf-8"


def json_fault(error: Exception) -> str:
    """Why text is not JSON, without the line, which the caller counts."""
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return "it nests too deeply" if isinstance(error, RecursionError) else str(error)
