"""The files that commands are given. "-" is standard input."""

import json
import sys
from io import BufferedIOBase
from typing import Any, cast

from unspool.recordings.reading import open_binary
from unspool.recordings.text_files import UnreadableFile, json_fault, read_lines


def open_input(name: str) -> tuple[BufferedIOBase, str]:
    """The open file, and what to call it in a message."""
    if name == "-":
        return cast(BufferedIOBase, sys.stdin.buffer), "standard input"
    return open_binary(name), name


def read_text(name: str) -> str:
    file, label = open_input(name)
    with file:
        return "".join(read_lines(file, label))


def read_json(name: str) -> Any:
    try:
        return json.loads(read_text(name))
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", None)
        raise UnreadableFile(name, line, f"it is not JSON: {json_fault(error)}") from None


def read_tools(name: str) -> dict[str, Any]:
    """Arguments for `pipeline_for`, from a list of tools, one tool, or a whole request."""
    data = read_json(name)
    if not isinstance(data, dict):
        return {"tools": data}
    if "tools" not in data and "messages" not in data:
        return {"tools": [data]}
    return {"tools": data.get("tools") or [], "tool_choice": data.get("tool_choice")}
