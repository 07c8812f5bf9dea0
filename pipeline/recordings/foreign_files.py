"""Names the kinds of file that unspool does not read, so that none is taken for a model's words."""

import csv
import re
from collections.abc import Sequence

from unspool.recordings.whole_responses import TEXT_FIELDS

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
