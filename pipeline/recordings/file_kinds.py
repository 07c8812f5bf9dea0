"""Tells the kinds of file apart, for `replay`, `check` and `serve --replay` alike.

Those that unspool does not read are named, so that none is taken for a model's words.
"""

import csv
import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from io import BufferedIOBase, BufferedReader
from itertools import chain, islice
from typing import Any, NamedTuple, cast

from unspool.chunks import error_message
from unspool.recordings.capture import ID_FIELDS, TEXT_FIELDS, is_from_an_engine, is_whole
from unspool.recordings.lines import TAG
from unspool.recordings.text_files import (
    Lines,
    UnreadableFile,
    json_items,
    json_value,
    read_lines,
    valid,
)

_UNPACK = "unpack it first"
_EXPORT = "export the outputs as JSON Lines"
_SIGNATURES = {
    rb"\x1f\x8b": f"a gzip archive; {_UNPACK}",
    rb"PK\x03\x04.*(xl/|opendocument\.spreadsheet)": f"a spreadsheet; {_EXPORT}",
    rb"PK\x03\x04.{26}(\[Content_Types]|_rels/|docProps/)": f"an Office file; {_EXPORT}",
    rb"PK\x03\x04": f"a zip archive; {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"a zstd archive; {_UNPACK}",
    rb"BZh[1-9]1AY&SY": f"a bzip2 archive; {_UNPACK}",
    rb"\xfd7zXZ": f"an xz archive; {_UNPACK}",
    rb"7z\xbc\xaf": f"a 7z archive; {_UNPACK}",
    rb".{256}\0ustar": f"a tar archive; {_UNPACK}",
    rb"\xd0\xcf\x11\xe0": f"a spreadsheet or another Office file; {_EXPORT}",
    rb"PAR1\x15": f"a Parquet file; {_EXPORT}",
    rb"ARROW1\0|\xff\xff\xff\xff": f"an Arrow file; {_EXPORT}",
    rb"SQLite format 3\0": f"an SQLite database; {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a Python pickle; {_EXPORT}",
    rb"%PDF-[0-9]": f"a PDF document; {_EXPORT}",
    rb"\{\\rtf1": "an RTF document; save it as plain text",
    rb"\x89PNG|\xff\xd8\xff": "an image, not text",
}
_TABLE = f"a CSV or TSV table; {_EXPORT}"
_OUTPUT_COLUMNS = {*TEXT_FIELDS, "prompt", "answer", "generation"}
_TITLE_LINES = 4
_column_name = re.compile(r"([\w.#:/()-]+( [\w.#:/()-]+){0,2})?").fullmatch
_doubled_quotes = re.compile(r'[{\[]""\w').search


def binary_kind(start: bytes) -> str | None:
    """What a file that begins with these bytes is, and what to do about it."""
    return next((kind for sign, kind in _SIGNATURES.items() if re.match(sign, start, re.S)), None)


def table_kind(name: str, head: Sequence[str]) -> str | None:
    """The same for a table. Models write tables too, so its name or its columns must tell."""
    if name.lower().endswith((".csv", ".tsv")):
        return _TABLE
    for at, line in enumerate(head[: min(_TITLE_LINES + 1, len(head) - 1)]):
        if "```" in line or "<" in line:
            break  # a table after a fence or a marker is part of an answer
        if any(_heads_outputs(line, head[at + 1 :], delimiter) for delimiter in ",;\t|"):
            return _TABLE
    return None


def _heads_outputs(line: str, below: Sequence[str], delimiter: str) -> bool:
    try:
        columns = next(csv.reader([line], delimiter=delimiter))
        cells = next(csv.reader((row[:5000] for row in below), delimiter=delimiter))
    except csv.Error:
        return False
    if not all(map(_column_name, columns)) or (delimiter == "|" and not columns[0]):
        return False  # prose, or Markdown
    named = not _OUTPUT_COLUMNS.isdisjoint(re.split(r"[\W_]", line.lower()))
    if len(columns) == 1:
        return columns[0].lower() in _OUTPUT_COLUMNS and below[0].startswith('"')
    return len(cells) > 1 and (named or any(map(_doubled_quotes, below)))


_HEAD_LINES = 20
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

_status_line = re.compile(r"HTTP/[0-9.]+ ([0-9]{3})\b").match
_sse_data = re.compile(r"\s*data: ?(\{|\[DONE\])").match
_sse_other = re.compile(r"\s*(:|event:|id:|retry:|$)").match
_own_line = re.compile(rf'\s*\{{.*"type":\s*"({TAG}|delta)"').match
_engine_field = re.compile(r'"(choices"\s*:\s*\[\s*[]{]|meta_info"|tokens_predicted")').search
_output_field = re.compile(rf'"({"|".join((*TEXT_FIELDS, *ID_FIELDS))})"\s*:').search
_opens_document = re.compile(r'\s*([\[{]\s*$|\[\s*["{\]])').match


class Kind(Enum):
    RECORDING = auto()
    CAPTURE = auto()
    """The chunks of one response."""
    OUTPUTS = auto()
    """Any number of outputs or whole responses."""
    OTHER_DATA = auto()
    """It is JSON, or is named so, but no output was seen in it."""
    TEXT = auto()


class Contents(NamedTuple):
    """A file's kind and its lines. In a JSON document, each item takes the place of a line."""

    kind: Kind
    lines: Lines


def text_file(file: BufferedIOBase, name: str) -> BufferedReader:
    """The file, ready for `read_lines`. A binary one is refused by the name of its kind."""
    buffered = file if isinstance(file, BufferedReader) else BufferedReader(cast(Any, file))
    if foreign := binary_kind(buffered.peek(4)):
        raise UnreadableFile(name, None, f"it is {foreign}")
    return buffered


def identify(file: BufferedIOBase, name: str) -> Contents:
    """Reads no further than it must, and raises `UnreadableFile` for a kind that is not read."""
    lines = read_lines(text_file(file, name), name)
    seen = _skip_http_headers(lines, name)
    while seen and _sse_other(seen[-1][1]) and (following := next(lines, None)):
        seen.append(following)
    if not seen:
        raise UnreadableFile(name, None, "it is empty")

    # A live stream is known by its first line, since the next may be long in coming.
    first = seen[-1][1]
    if _own_line(first):
        return Contents(Kind.RECORDING, valid(chain(seen, lines), name, may_be_cut=True))
    if _sse_data(first) or _is_chunk(json_value(first)):
        return Contents(Kind.CAPTURE, valid(chain(seen, lines), name, may_be_cut=True))

    head = [line for _, line in seen if line.strip()]
    while len(head) < _HEAD_LINES and (following := next(lines, None)):
        seen.append(following)
        head += [following[1]] if following[1].strip() else []
    if _opens_document(first):
        seen += lines
        if document := _document(seen, name):
            return document
    elif kind := _kind_of_rows(head, name):
        rest = chain(seen, lines)
        return Contents(kind, valid(rest, name) if kind is Kind.CAPTURE else rest)
    elif first.lstrip().startswith("{"):
        seen += lines
        if document := _document(seen, name):
            return document

    if table := table_kind(name, head):
        raise UnreadableFile(name, None, f"it is {table}")
    seen += lines
    _refuse_damage(seen, name)
    named = name.lower().endswith(_JSON_SUFFIXES) and not _is_call(json_value(first))
    return Contents(Kind.OTHER_DATA if named else Kind.TEXT, iter(seen))


def _kind_of_rows(head: list[str], name: str) -> Kind | None:
    """For a file with a JSON value on each line."""
    rows = list(map(json_value, head))
    if not rows or any(_own_line(line) or _sse_data(line) for line in head[:3]):
        return None
    if _is_one_response(rows):
        return Kind.CAPTURE
    outputs = [
        _is_output(row) or (row is None and _is_damaged_output(line))
        for row, line in zip(rows, head, strict=True)
    ]
    found = sum(outputs) + sum(isinstance(row, str) for row in rows)
    if outputs[0] or (found and name.lower().endswith(_JSON_SUFFIXES)):
        return Kind.OUTPUTS
    # A title or a damaged first line must not turn all the others into one text.
    if found > 1 and 2 * found >= len(rows):
        return Kind.OUTPUTS
    if len(rows) == 1:
        # A model may answer with one JSON object or one quotation, but the latter has no escapes.
        return Kind.OUTPUTS if found and "\\" in head[0] else None
    objects = [isinstance(row, dict) and not _is_call(row) for row in rows]
    return Kind.OTHER_DATA if all(objects[:2]) or (all(objects[1:3]) and len(rows) > 2) else None


def _document(seen: list[tuple[int, str]], name: str) -> Contents | None:
    """For a JSON array, or indented objects. None if a model may have written it."""
    text = "".join(line for _, line in seen)
    items = json_items(text, seen[0][0])
    head = list(islice(items, _HEAD_LINES))
    rows = [json_value(item) for _, item in head]
    named, array = name.lower().endswith(_JSON_SUFFIXES), text.lstrip().startswith("[")
    if not rows:
        if named:
            raise UnreadableFile(name, None, "it is an empty array")
        return None
    if isinstance(rows[0], dict) and rows[0].get("type") == TAG:  # as `jq` leaves a recording
        return Contents(Kind.RECORDING, valid(chain(head, items), name))
    if _is_chunk(rows[0]) or _is_one_response(rows):
        flat = ((number, item.replace("\n", " ")) for number, item in chain(head, items))
        return Contents(Kind.CAPTURE, valid(flat, name))
    if rows[0] is None:
        ours = array and named
    elif array:
        strings = all(isinstance(row, str) for row in rows) and not name.lower().endswith(".txt")
        ours = strings or any(map(_is_output, rows)) or (named and not _is_call(rows[0]))
    else:
        several = len(rows) > 1 and rows[1] is not None
        ours = is_from_an_engine(rows[0]) or (_is_output(rows[0]) and (named or several))
    return Contents(Kind.OUTPUTS, chain(head, items)) if ours else None


def _is_chunk(row: object) -> bool:
    return is_from_an_engine(row) and not is_whole(row)


def _is_one_response(rows: list[object]) -> bool:
    """An engine's error, or a stream so short that its first chunk looks like a whole response."""
    match rows:
        case [{"error": {"message": _}} | {"object": "error"}]:
            return not _is_output(rows[0])
        case [{"meta_info": _}] | [{"choices": _}, {"choices": []}]:
            return is_from_an_engine(rows[0])
    return False


def _is_output(row: object) -> bool:
    if not isinstance(row, dict) or _is_call(row):
        return False
    return is_from_an_engine(row) or not row.keys().isdisjoint((*TEXT_FIELDS, *ID_FIELDS))


def _is_damaged_output(line: str) -> bool:
    return line.startswith('{"') and not line.startswith('{"name"') and bool(_output_field(line))


def _is_call(row: object) -> bool:
    """Some formats write a call as bare JSON."""
    return isinstance(row, dict) and row.keys() in ({"name", "parameters"}, {"name", "arguments"})


def _refuse_damage(lines: Iterable[tuple[int, str]], name: str) -> None:
    """A damaged capture or recording must not be taken for the model's own words."""
    for number, line in valid(lines, name):
        if "\0" in line:
            raise UnreadableFile(name, number, "it holds a NUL byte, so it is binary and not text")
        if number == 1 and len(line) > 10 and f'{{"type": "{TAG}"'.startswith(line.strip() or "?"):
            raise UnreadableFile(name, 1, "the recording's header is cut off")
        if (_sse_data(line) and _engine_field(line)) or f'"{TAG}"' in line:
            cause = "a capture or a recording must begin its file, and keep each entry on one line"
            raise UnreadableFile(name, number, cause)


def _skip_http_headers(lines: Lines, name: str) -> list[tuple[int, str]]:
    """Pass over what `curl -i` saves, and return the first line after it."""
    for number, line in lines:
        status = _status_line(line)
        if status is None:
            return [(number, line)]
        for _, header in lines:
            if not header.strip():
                break
        if int(status[1]) >= 400:
            body = "".join(line for _, line in lines).strip()
            said = error_message(json_value(body) or body)
            cause = f"the engine answered with status {status[1]}: {said:.500}"
            raise UnreadableFile(name, number, cause)
    return []
