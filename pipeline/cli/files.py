"""The files that commands are given. "-" is standard input."""

import json
import sys
from io import BufferedIOBase
from typing import Any, cast

from unspool.recordings.file_kinds import text_file
from unspool.recordings.text_files import UnreadableFile, json_fault, open_binary, read_lines, valid


def open_input(name: str) -> tuple[BufferedIOBase, str]:
    """The open file, and what to call it in a message."""
    if name == "-":
        return cast(BufferedIOBase, sys.stdin.buffer), "standard input"
    return open_binary(name), name


def read_text(name: str) -> str:
    file, label = open_input(name)
    with file:
        return "".join(line for _, line in valid(read_lines(text_file(file, label), label), label))


def read_json(name: str) -> Any:
    try:
        return json.loads(read_text(name))
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", None)
        raise UnreadableFile(name, line, f"it is not JSON: {json_fault(error)}") from None


def read_tools(name: str) -> dict[str, Any]:
    """Arguments for `pipeline_for`, from tools, one tool, a request or MCP's `tools/list`."""
    data = read_json(name)
    if isinstance(data, dict) and isinstance(data.get("result"), dict):
        data = data["result"]  # JSON-RPC's envelope
    if not isinstance(data, dict):
        data = {"tools": data}
    elif "tools" not in data and "messages" not in data:
        data = {"tools": [data]}
    tools = data.get("tools")
    if isinstance(tools, list):
        tools = list(map(_from_mcp, tools))
    return {"tools": [] if tools is None else tools, "tool_choice": data.get("tool_choice")}


def _from_mcp(tool: Any) -> Any:
    if not isinstance(tool, dict) or "inputSchema" not in tool:
        return tool
    function = {key: tool[key] for key in ("name", "description") if key in tool}
    return {"type": "function", "function": function | {"parameters": tool["inputSchema"]}}
