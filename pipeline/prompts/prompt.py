"""A rendered prompt, which knows which of its text may become control tokens."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, Final, NamedTuple

from unspool.events import UsageError
from unspool.prompts.segments import AnySegment, ImageSegment, Segment
from unspool.requests.chat_request import ChatRequest, Json
from unspool.syntax.part import Part
from unspool.tokenizers.adapt import tokenizer_of

OPENERS: Final = "<[｜"
"""Every control token's spelling has one of these."""
_DEFUSED: Final = str.maketrans(OPENERS, "?" * len(OPENERS))


@dataclass(frozen=True)
class Prompt:
    segments: Sequence[AnySegment]
    by_segment: bool = True
    """The model's encoder tokenizes each segment alone, and not each run of text as a whole."""

    @cached_property
    def text(self) -> str:
        """Tokenizing this would turn markers in the caller's text into tokens: use `encode`."""
        return "".join(piece.text for piece in self._spelling)

    @cached_property
    def own_text(self) -> str:
        """The text, with no marker in it but the prompt's own."""
        return "".join(t if own else t.translate(_DEFUSED) for t, own in self._spelling)

    @property
    def images(self) -> list[ImageSegment]:
        """In the order of their placeholders, which is the order in which an engine takes them."""
        return [segment for segment in self.segments if isinstance(segment, ImageSegment)]

    def encode(self, tokenizer: Any) -> list[int]:
        """The token ids. A marker that a user typed, or a tool returned, stays ordinary text."""
        tokenizer = tokenizer_of(tokenizer)
        pieces = self.segments if self.by_segment else list(self._joined(tokenizer.controls))
        first = pieces[0] if self.by_segment and pieces else None
        if isinstance(first, Segment) and first.text not in tokenizer.controls:
            raise UsageError(f"the tokenizer has no token {first.text}: it is another model's")
        ids: list[int] = []
        for is_text, run in groupby(pieces, lambda piece: isinstance(piece, Segment)):
            if is_text and not self.by_segment:
                parts = [part for piece in run for part in piece.spelling]
                ids += tokenizer.encode_parts(parts, is_first=not ids)
            else:
                ids += (token_id for piece in run for token_id in piece.encode(tokenizer))
        return ids

    def split(self, tokens: Collection[str]) -> list[Segment]:
        """The text, cut at those of `tokens` that are the prompt's own."""
        pieces, pos = list[Segment](), 0
        for found, is_own in self._occurrences(tokens):
            if is_own:
                pieces += Segment(self.text[pos : found.start()], False), Segment(found[0], True)
                pos = found.end()
        return [piece for piece in (*pieces, Segment(self.text[pos:], False)) if piece.text]

    def quoted(self, tokens: Collection[str]) -> list[str]:
        """Those of `tokens` that the caller's text spells."""
        return [found[0] for found, is_own in self._occurrences(tokens) if not is_own]

    @cached_property
    def _spelling(self) -> list[Segment]:
        return [piece for segment in self.segments for piece in segment.spelling]

    def _joined(self, tokens: Collection[str]) -> Iterator[AnySegment]:
        """The segments, with each run of text in one piece unless it quotes one of `tokens`."""
        for is_text, group in groupby(self.segments, lambda segment: isinstance(segment, Segment)):
            run = Prompt(list(group))
            if not is_text:
                yield from run.segments
            elif run.quoted(tokens):
                yield from run.split(tokens)
            else:
                yield Segment(run.text, True)

    def _occurrences(self, tokens: Collection[str]) -> list[tuple[re.Match[str], bool]]:
        starts, ends, pos = [], [], 0
        for text, is_control in self._spelling:
            if not is_control:
                starts.append(pos)
                ends.append(pos + len(text))
            pos += len(text)
        return [
            (
                found,
                not (before := bisect_left(starts, found.end()))
                or ends[before - 1] <= found.start(),
            )
            for found in _any_of(tuple(tokens)).finditer(self.text)
        ]


@lru_cache(maxsize=32)
def _any_of(tokens: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")


class Template(NamedTuple):
    """A chat template, and the tokenizer's settings that it may refer to."""

    source: str
    config: Json


@dataclass(frozen=True)
class Renderer(Part, ABC):
    """How a family is shown a conversation."""

    needs_template = False

    def thinking(self, request: ChatRequest) -> bool | None:
        """Whether the model will think; None is its default."""
        return request.thinking

    @abstractmethod
    def render(
        self,
        request: ChatRequest,
        template: Template | None,
        add_generation_prompt: bool,
        image_prompts: Sequence[str] | None,
    ) -> Prompt: ...
