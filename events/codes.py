"""Why a diagnostic was left or a call aborted. docs/events.md describes each code."""

from enum import StrEnum


class Code(StrEnum):
    # Slips that are tolerated.
    UNCLOSED_REASONING = "unclosed_reasoning"
    MISSING_MARKER = "missing_marker"
    MISPLACED_MARKER = "misplaced_marker"
    QUOTED_MARKER = "quoted_marker"
    CUT_MARKER = "cut_marker"
    IRREGULAR_SYNTAX = "irregular_syntax"
    EMPTY_SECTION = "empty_section"
    STRAY_TEXT = "stray_text"
    CONTROL_CHARACTER = "control_character"
    MISTYPED_VALUE = "mistyped_value"
    RECOVERED_NAME = "recovered_name"
    REPEATED_ID = "repeated_id"

    # Calls that are not delivered.
    CUT_CALL = "cut_call"
    MALFORMED_CALL = "malformed_call"
    INVALID_JSON = "invalid_json"
    REPEATED_ARGUMENT = "repeated_argument"
    LIMIT_EXCEEDED = "limit_exceeded"
    UNKNOWN_TOOL = "unknown_tool"
    FORBIDDEN_CALL = "forbidden_call"
    REFUSED_CALL = "refused_call"

    # Trouble upstream of the parser.
    STRIPPED_TOKENS = "stripped_tokens"
    INCOMPLETE_RECORDING = "incomplete_recording"
