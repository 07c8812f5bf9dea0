"""Finds a place in a rendered prompt, and cuts the prompt there."""

import secrets
from dataclasses import replace

from unspool.prompts.prompt import Prompt
from unspool.prompts.segments import AnySegment, Segment


def new_landmark() -> str:
    """A word that no caller's text holds, and that no template escapes or trims."""
    return f"landmark{secrets.token_hex(12)}"


def cut(prompt: Prompt, start: int = 0, end: int | None = None) -> Prompt:
    """The part between two offsets in its text. Whose text each character is does not change."""
    end = len(prompt.text) if end is None else end
    kept, at = list[AnySegment](), 0
    for segment in prompt.segments:
        size = sum(len(piece.text) for piece in segment.spelling)
        if isinstance(segment, Segment):
            if text := segment.text[max(start - at, 0) : max(end - at, 0)]:
                kept.append(segment._replace(text=text))
        elif start <= at and at + size <= end:
            kept.append(segment)
        at += size
    return replace(prompt, segments=kept)
