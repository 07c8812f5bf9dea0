"""Reads one row of a file of outputs: a string, an object with an output, or a whole response."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from unspool.events import TokenDelta, UsageError
from unspool.formats import format_for
from unspool.recordings.capture import (
    ID_FIELDS,
    TEXT_FIELDS,
    is_from_an_engine,
    read_response,
)
from unspool.recordings.recording import Recording
from unspool.recordings.text_files import NOT_UNICODE, UnreadableFile, has_bad_bytes, json_fault

_OPTIONS = {
    "tools": ("tools",),
    "tool_choice": ("tool_choice",),
    "thinking": ("thinking",),
    "prompt": ("prompt", "generation_prompt"),
}


def read_row(line: str, name: str, number: int, with_ids: bool) -> list[Recording]:
    """The row's streams. Its own token ids count only `with_ids`, as they need a tokenizer."""
    try:
        row = _decode(line)
        if (response := _response_in(row)) is not None:
            recordings = read_response(response, name, number)
        else:
            recordings = [Recording([(0.0, _output(row, with_ids))])]
        request = row["request"] | row if isinstance(row.get("request"), dict) else row
        options = {option: _field(request, keys, Any) for option, keys in _OPTIONS.items()}
        models = [_field(row, (key,), str) for key in ("format", "model")]
        models += _field(row, ("models",), list[str]) or []
    except ValueError as error:
        raise UnreadableFile(name, number, str(error)) from None
    label = _field(row, ("custom_id", "id"), Any)
    for recording in recordings:
        recording.id = recording.id if label is None else str(label)
        recording.model = _first_known([model for model in (*models, recording.model) if model])
        recording.options = {key: value for key, value in options.items() if value is not None}
    return recordings


def _decode(line: str) -> dict[str, Any]:
    if not line.isascii() and has_bad_bytes(line):
        raise ValueError(NOT_UNICODE)
    if not line:
        raise ValueError("the array is cut off here")
    try:
        row = json.loads(line.lstrip("\ufeff").strip())
    except (ValueError, RecursionError) as error:
        advice = "if the file is one plain output, name it .txt"
        raise ValueError(f"it is not JSON: {json_fault(error)}; {advice}") from None
    if isinstance(row, str):
        return {"text": row}
    if not isinstance(row, dict):
        raise ValueError("a line must be a JSON string or an object, with one output")
    return row


def _response_in(row: dict[str, Any]) -> dict[str, Any] | None:
    """The row itself, or what a batch's result or a log of requests wraps."""
    match row:
        case {"meta_info": _}:
            return None  # SGLang's has the fields of an output
        case {"response": {"body": dict(response)}} | {"response": dict(response)}:
            return response
    failed = row.get("error") and all(row.get(key) is None for key in (*TEXT_FIELDS, *ID_FIELDS))
    return row if failed or is_from_an_engine(row) else None


def _output(row: dict[str, Any], with_ids: bool) -> TokenDelta:
    text = _field(row, TEXT_FIELDS, str | list[str | dict[str, str]])
    if isinstance(text, list):
        if len(text) > 1 and all(isinstance(part, str) for part in text):
            raise ValueError("its output is a list of strings: give each output its own line")
        text = "".join(map(_part, text))
    ids = _field(row, ID_FIELDS, list[int]) if with_ids or text is None else None
    if text is None and ids is None:
        found = ", ".join(row) or "no field"
        raise ValueError(f"it has no output: expected text, output or token_ids, not {found:.200}")
    if text is None and not with_ids:
        raise ValueError("it has token ids and no text: give --tokenizer")

    reason = _field(row, ("finish_reason",), str) or _sglang_reason(row) or "stop"
    return TokenDelta(text, ids or (), reason)


def _first_known(models: list[str]) -> str | None:
    """A server's alias for its model names no format, and then the next name counts."""
    for model in models:
        with suppress(UsageError):
            format_for(model)
            return model
    return models[0] if models else None


def _sglang_reason(row: dict[str, Any]) -> str | None:
    match row:
        case {"meta_info": {"finish_reason": str(reason) | {"type": str(reason)}}}:
            return reason
    return None


def _field(row: dict[str, Any], keys: Sequence[str], kind: Any) -> Any:
    for key in keys:
        if row.get(key) is not None:
            # Passed as it is: a lone surrogate is the model's to write.
            if kind is Any or (isinstance(row[key], str) and key in TEXT_FIELDS):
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
