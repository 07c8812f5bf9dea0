"""The events of a stream. Their tags are part of the public contract."""

from enum import StrEnum
from typing import Any, Final, TypeAlias

import msgspec

from unspool.events.errors import UsageError


class Code(StrEnum):
    """Why a diagnostic was left or a call aborted. docs/events.md describes each code."""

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
    INVALID_ARGUMENTS = "invalid_arguments"

    # Trouble upstream of the parser.
    STRIPPED_TOKENS = "stripped_tokens"
    INCOMPLETE_RECORDING = "incomplete_recording"


Span: TypeAlias = tuple[int, int]
"""A half-open range of output tokens."""


class Event(msgspec.Struct, frozen=True, tag_field="type"):
    """The base of all events. Subclass it for your own; stock stages forward them."""


Frame: TypeAlias = list[Event]
"""The events that one engine step produced, in order."""


class Usage(Event, frozen=True, tag="usage"):
    """Token counts, None where unknown. An event only if they come after `Finish`."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    cached_tokens: int | None = None
    """How many of the prompt's tokens the engine found in its cache."""


class Spans(msgspec.Struct, frozen=True):
    """Where the parts of a message lie. Calls include their markers; text does not."""

    reasoning: tuple[Span, ...] = ()
    content: tuple[Span, ...] = ()
    calls: tuple[Span, ...] = ()
    aborted_calls: tuple[Span, ...] = ()


class TokenDelta(Event, frozen=True, tag="token_delta"):
    """One engine step.

    `text=None` with ids means "detokenize these"; `text=""` means that the text is still to come.
    `stop` is the caller's stop string that ended the output, if one did. A token id in its place
    means a natural stop.
    """

    text: str | None = None
    token_ids: tuple[int, ...] | list[int] = ()
    finish_reason: str | None = None
    stop: str | None = None
    logprobs: list[dict[str, Any]] | None = None
    usage: Usage | None = None


class ReasoningDelta(Event, frozen=True, gc=False, tag="reasoning_delta"):
    """A piece of reasoning."""

    text: str


class ReasoningEnd(Event, frozen=True, gc=False, tag="reasoning_end"):
    """A span of reasoning ended. Another may follow."""


class ContentDelta(Event, frozen=True, gc=False, tag="content_delta"):
    """A piece of the answer."""

    text: str


class ChannelDelta(Event, frozen=True, gc=False, tag="channel_delta"):
    """A piece of text in one of a format's extra channels."""

    channel: str
    text: str


class CallStart(Event, frozen=True, gc=False, tag="call_start"):
    """A call began. One `CallEnd` or one `CallAborted` follows, before any other call starts."""

    index: int
    name: str
    id: str = ""


class ArgumentsDelta(Event, frozen=True, gc=False, tag="arguments_delta"):
    """A fragment of a call's arguments, as JSON text."""

    index: int
    text: str


class ValueDelta(Event, frozen=True, gc=False, tag="value_delta"):
    """A decoded piece of the string at `path` in a call's arguments, from `stream_values`."""

    index: int
    path: tuple[str | int, ...]
    text: str


class AnswerDelta(Event, frozen=True, gc=False, tag="answer_delta"):
    """A decoded piece of the string at `path` in an answer that is JSON, from `stream_values`."""

    path: tuple[str | int, ...]
    text: str


class ValueSet(Event, frozen=True, tag="value_set"):
    """`path` now holds `value`, from `stream_values`. `index` is the call's; None for the answer.

    An object or an array is set empty, and later events fill it.
    """

    index: int | None
    path: tuple[str | int, ...]
    value: Any


class CallEnd(Event, frozen=True, gc=False, tag="call_end"):
    """A call is complete. `arguments` is a valid JSON object: all its fragments, joined."""

    index: int
    name: str
    arguments: str
    id: str = ""


class CallAborted(Event, frozen=True, gc=False, tag="call_aborted"):
    """A call that must not be run, with the text that the model wrote for it up to the fault.

    `index` is None, and `id` empty, if the call was never announced. `reason` is set where a stage
    aborted it, and not a fault of the model's.
    """

    index: int | None
    name: str | None
    code: str
    raw: str
    id: str = ""
    reason: str = ""

    def __post_init__(self) -> None:
        _name_code(self)


class Diagnostic(Event, frozen=True, gc=False, tag="diagnostic"):
    """Something irregular. Only `raw` holds the model's text, so `message` is safe to log.

    `code` is a `Code`, or any string that a stage of yours chooses.
    """

    code: str
    message: str
    raw: str = ""

    def __post_init__(self) -> None:
        _name_code(self)


_CODES: Final = {code.value: code for code in Code}


def _name_code(event: CallAborted | Diagnostic) -> None:
    """One of our own codes is a `Code`, even in an event that was decoded from JSON."""
    msgspec.structs.force_setattr(event, "code", _CODES.get(event.code, event.code))


class Logprobs(Event, frozen=True, tag="logprobs"):
    """The log probabilities that came with a step, untouched."""

    entries: list[dict[str, Any]]


class Stop(Event, frozen=True, tag="stop"):
    """A stage yields it to end the turn. It becomes a `Finish` with these fields.

    A reason of the stage's own gets an empty `stop`, which tells it from an engine's strange one.
    """

    reason: str = "stop"
    stop: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str) or not isinstance(self.stop, str | None):
            raise UsageError("Stop takes a finish reason, and a stop string or None")
        if self.stop is None and self.reason not in ENGINE_REASONS:
            msgspec.structs.force_setattr(self, "stop", "")


STOPPED: Final = "A stage ended the turn inside a call."
"""The reason of a call that a `Stop` aborted."""
DROPPED: Final = "A stage dropped the end of a call."


NATURAL_REASONS: Final = ("stop", "tool_calls")
"""The finish reasons of a turn that neither a limit nor a fault ended."""
ENGINE_REASONS: Final = frozenset(
    {*NATURAL_REASONS, "length", "repetition", "content_filter", "abort", "error"}
)
"""The finish reasons whose meaning is known."""


class Finish(Event, frozen=True, tag="finish"):
    """The turn ended: `stop`, `tool_calls`, `length`, or another reason of the engine's.

    Up to the call drainer, an empty `stop` marks an end that the model is not known to have chosen.
    After it, only a reason of a stage's own has one.
    """

    reason: str
    stop: str | None = None
    usage: Usage | None = None
    spans: Spans | None = None

    @property
    def natural(self) -> bool:
        """Whether the model itself chose to stop."""
        return self.reason in NATURAL_REASONS and self.stop is None
