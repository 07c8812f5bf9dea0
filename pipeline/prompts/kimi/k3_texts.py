"""The system messages that Kimi K3 was trained on, to the byte."""

import json
from typing import Any

TOOL_CHOICE = {
    "required": "The system is invoked with `tool_choice=required`.\n"
    "You MUST call tools in the next message.",
    "none": "The system is invoked with `tool_choice=none`.\n"
    "You MUST NOT call any tools in the next message.",
}


def tools(declared: Any) -> str:
    return f"# Tools\nHere are the available tools, described in JSONSchema.\n\n{_fenced(declared)}"


def dynamic_tools(declared: Any) -> str:
    return (
        "## New Tools Available\n"
        "The system dynamically extends the toolset via lazy-loading.\n"
        "You have access to all existing and extended tools.\n"
        f"Here are the specs for the extended tools.\n\n{_fenced(declared)}"
    )


def effort(word: str) -> str:
    return (
        "`thinking_effort` guides on how much to think in your thinking channel (not including "
        "the response channel), supported values include `low`, `medium`, `high`, and `max`.\n"
        f"Now the system is invoked with `thinking_effort={word}`."
    )


def response_format(kind: str, schema: Any) -> str:
    text = (
        f"The system is invoked with `response_format={kind}`.\n"
        "Your response must be raw JSON data without markdown code blocks (```json) or any "
        "additional formatting."
    )
    if kind == "json_schema":
        text += f"\nThe JSON data must match the following schema:\n{_fenced(schema)}"
    return text


def _fenced(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    return f"```json\n{text}\n```"
