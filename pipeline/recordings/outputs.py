"""Reads JSON Lines files of raw outputs, and tells them from the other kinds of file."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, cast

import msgspec

from unspool.events import TokenDelta
from unspool.recordings.reading import open_binary, own_line
from unspool.recordings.recording import Recording
from unspool.recordings.text_files import json_fault, read_lines

# The most specific first: beside `completion`, a `text` is often the prompt and all.
_TEXT = ("raw_output", "raw", "completion", "output", "generated_text", "response", "text")
_IDS = ("output_token_ids", "completion_token_ids", "output_ids", "token_ids")
_OPTIONS = {
    "tools": ("tools",),
    "tool_choice": ("tool_choice",),
    "thinking": ("thinking",),
    "prompt": ("prompt", "generation_prompt"),
}
_from_http = re.compile(r"\s*(data:|event:|HTTP/)").match
_names_output = re.compile(rf'\s*\{{.*"({"|".join((*_TEXT, *_IDS))})"\s*:').match


class Output(NamedTuple):
    """One stream, the names that it gives for its model, and its arguments of `pipeline_for`."""

    recording: Recording
    models: list[str]
    options: dict[str, Any]


def numbered_lines(path: str, name: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. In UTF-8, a bad byte spoils only its own."""
    with open_binary(path) as file:
        head = file.read(2)
        file.seek(0)
        lines: Iterator[str] = read_lines(file, name)
        if b"\0" not in head and head not in (b"\xff\xfe", b"\xfe\xff", b"\x1f\x8b", b"(\xb5"):
            lines = io.TextIOWrapper(cast(BinaryIO, file), "utf-8", "surrogateescape")
        for number, line in enumerate(lines, 1):
            if line := line.lstrip("\ufeff").strip():
                yield number, line


def holds_outputs(name: str, head: Sequence[str]) -> bool:
    """Whether a file that begins with these lines has an output on each."""
    values = [_value(line) for line in head]
    if not head or any(_from_http(line) or own_line(line) for line in head[:3]):
        return False
    if head[0] in ("[", "{"):
        return False  # one indented document
    if isinstance(values[0], dict) and _begins_a_capture(values[0], len(head)):
        return False
    if name.lower().endswith((".jsonl", ".ndjson")):
        return True
    rows = [_is_row(line, value) for line, value in zip(head, values, strict=True)]
    if len(head) == 1 and name.lower().endswith(".txt"):
        # A model may answer with one JSON object.
        return rows[0] and (isinstance(values[0], str) or bool(_names_output(head[0])))
    # A title or a damaged first line must not turn all the others into one text.
    return (rows[0] and not isinstance(values[0], str)) or 2 * sum(rows) >= len(rows)


def _begins_a_capture(row: dict[str, Any], rows: int) -> bool:
    if "meta_info" in row:
        # SGLang's chunks look like its whole answers, but only the last has a reason.
        return rows == 1 or _sglang_reason(row) is None
    from_an_engine = "choices" in row or "tokens_predicted" in row
    return from_an_engine and row.keys().isdisjoint((*_TEXT, *_IDS))


def _sglang_reason(row: dict[str, Any]) -> str | None:
    match row:
        case {"meta_info": {"finish_reason": str(reason) | {"type": str(reason)}}}:
            return reason
    return None


def _is_row(line: str, value: object) -> bool:
    if isinstance(value, dict) and value.keys() in ({"name", "parameters"}, {"name", "arguments"}):
        return False  # a call, in a format that writes it as bare JSON
    return isinstance(value, str | dict) or (
        line.startswith('{"') and bool(_names_output(line)) and not line.startswith('{"name"')
    )


def _value(line: str) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def read_output(line: str, with_ids: bool) -> Output:
    """Raises `ValueError` with the cause. Ids count only `with_ids`, as they need a tokenizer."""
    try:
        line.encode()
        row = json.loads(line)
    except UnicodeEncodeError:
        raise ValueError("it is not valid UTF-8; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {json_fault(error)}") from None
    if isinstance(row, str):
        row = {"text": row}
    if not isinstance(row, dict):
        raise ValueError("a line must be a JSON string or an object, with one output")

    text = _field(row, _TEXT, str | list[str | dict[str, str]])
    if isinstance(text, list):
        if len(text) > 1 and all(isinstance(part, str) for part in text):
            raise ValueError("its output is a list of strings: give each output its own line")
        text = "".join(map(_part, text))
    ids = _field(row, _IDS, list[int]) if with_ids or text is None else None
    if text is None and ids is None:
        found = ", ".join(row) or "no field"
        raise ValueError(f"it has no output: expected text, output or token_ids, not {found:.200}")
    if text is None and not with_ids:
        raise ValueError("it has token ids and no text: give --tokenizer")

    reason = _field(row, ("finish_reason",), str) or _sglang_reason(row) or "stop"
    delta = TokenDelta(text, ids or (), reason)
    label = None if row.get("id") is None else str(row["id"])
    models = [_field(row, (key,), str) for key in ("format", "model")]
    models += _field(row, ("models",), list[str]) or []
    options = {option: _field(row, keys, Any) for option, keys in _OPTIONS.items()}
    return Output(
        Recording([(0.0, delta)], label),
        [model for model in models if model],
        {option: value for option, value in options.items() if value is not None},
    )


def _field(row: dict[str, Any], keys: Sequence[str], kind: Any) -> Any:
    for key in keys:
        if row.get(key) is not None:
            # Passed as it is: a lone surrogate is the model's to write.
            if kind is Any or (isinstance(row[key], str) and key in _TEXT):
                return row[key]
            try:
                return msgspec.convert(row[key], kind)
            except msgspec.ValidationError as error:
                raise ValueError(f"its {key} is wrong: {error}") from None
    return None


def _part(part: str | dict[str, str]) -> str:
    if isinstance(part, str):
        return part
    if part.keys() != {"ordinary"}:
        raise ValueError('a part of an output must be a string or {"ordinary": ...}')
    return part["ordinary"]
