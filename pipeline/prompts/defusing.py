"""Keeps the caller's text from spelling what an engine searches a prompt for."""

from collections import deque
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise
from typing import Final

from unspool.prompts.prompt import Prompt
from unspool.prompts.segments import AnySegment, Segment

BREAK: Final = "\u200b"
"""A zero-width space."""


def defused(prompt: Prompt, tokens: Collection[str]) -> Prompt:
    """`prompt`, with a break in each of `tokens` that the caller's text has a part in."""
    breakable = sorted(token for token in tokens if len(token.strip()) > 1 and BREAK not in token)
    while spans := prompt.quoted_spans(breakable):  # a match hides another that overlaps it
        segments = _broken(prompt, deque(spans))
        if segments == list(prompt.segments):
            break  # what is left is in ids, which cannot be changed
        prompt = replace(prompt, segments=segments)
    return prompt


def _broken(prompt: Prompt, spans: deque[tuple[int, int]]) -> list[AnySegment]:
    segments, end = list[AnySegment](), 0
    for segment in prompt.segments:
        start, end = end, end + sum(len(piece.text) for piece in segment.spelling)
        if isinstance(segment, Segment) and not segment.is_control:
            cuts = [0]
            while spans and spans[0][0] < end:
                first, last = spans.popleft()
                if last > start:
                    cuts.append(max(first + 1, start) - start)
            pieces = (segment.text[a:b] for a, b in pairwise([*cuts, len(segment.text)]))
            segment = Segment(BREAK.join(pieces), False)
        segments.append(segment)
    return segments
