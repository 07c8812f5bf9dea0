"""The lines of a recording, as docs/recordings.md specifies them.

Every version that was ever released must keep opening: add fields with defaults, or migrate.
"""

from typing import Annotated, Any, Final, Literal

import msgspec

from unspool.events import Usage
from unspool.model.saved_setup import SavedSetup

VERSION: Final = 1
TAG: Final = "unspool_recording"

Byte = Annotated[int, msgspec.Meta(ge=0, le=255)]
Outcome = Literal["finished", "consumer_left", "source_failed"]


class _Line(msgspec.Struct, tag_field="type", omit_defaults=True):
    pass


class Header(_Line, tag=TAG):
    version: int
    id: str
    created: float
    setup: SavedSetup
    controls: dict[str, int] | None = None
    """The format's control tokens, if the stream had a tokenizer."""


class Step(_Line, tag="delta"):
    time: float
    text: str | None = None
    token_ids: list[int] = []
    finish_reason: str | None = None
    stop: str | None = None
    logprobs: list[dict[str, Any]] | None = None
    usage: Usage | None = None
    pieces: dict[int, str | list[Byte]] = {}
    """Each token that is new in this step: its text, or its bytes if they are not text."""
    added_spaces: int = 0
    """How many leading spaces the tokenizer drops from the first token of the stream."""


class CallId(_Line, tag="call_id"):
    """An id that the pipeline made up."""

    id: str


class Stopped(msgspec.Struct, frozen=True):
    """How a stage ended the turn."""

    reason: str
    stop: str | None
    calls: int | None
    """How many complete calls it had let through; None if it stood before the drainer."""


class End(_Line, tag="end"):
    time: float
    outcome: Outcome
    error: str | None = None
    stopped: Stopped | None = None


Line = Header | Step | CallId | End
