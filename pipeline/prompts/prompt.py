"""A rendered prompt, which knows which of its text may become control tokens."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Final, NamedTuple

from unspool.events import UsageError
from unspool.requests.chat_request import ChatRequest, Json
from unspool.syntax.part import Part
from unspool.tokenizers.adapt import tokenizer_of

OPENERS: Final = "<[｜"
"""Every control token's spelling has one of these."""
_DEFUSED: Final = str.maketrans(OPENERS, "?" * len(OPENERS))


class Segment(NamedTuple):
    text: str
    is_control: bool
    """Whether a control token's spelling in it is that token. Never so for the caller's text."""


@dataclass(frozen=True)
class Prompt:
    segments: Sequence[Segment]
    by_segment: bool = True
    """The model's encoder tokenizes each segment alone, and not the text as a whole."""

    @cached_property
    def text(self) -> str:
        """Tokenizing this would turn markers in the caller's text into tokens: use `encode`."""
        return "".join(segment.text for segment in self.segments)

    @cached_property
    def own_text(self) -> str:
        """The text, with no marker in it but the prompt's own."""
        return "".join(t if own else t.translate(_DEFUSED) for t, own in self.segments)

    def encode(self, tokenizer: Any) -> list[int]:
        """The token ids. A marker that a user typed, or a tool returned, stays ordinary text."""
        tokenizer = tokenizer_of(tokenizer)
        pieces = self.segments
        if self.by_segment and pieces and pieces[0].text not in tokenizer.controls:
            raise UsageError(f"the tokenizer has no token {pieces[0].text}: it is another model's")
        if not self.by_segment:
            if not self.quoted(tokenizer.controls):
                return list(tokenizer.encode(self.text))
            pieces = self.split(tokenizer.controls)
        return [i for text, control in pieces for i in tokenizer.encode(text, controls=control)]

    def split(self, tokens: Collection[str]) -> list[Segment]:
        """The text, cut at those of `tokens` that are the prompt's own."""
        pieces, pos = list[Segment](), 0
        for found, is_own in self._spellings(tokens):
            if is_own:
                pieces += Segment(self.text[pos : found.start()], False), Segment(found[0], True)
                pos = found.end()
        return [piece for piece in (*pieces, Segment(self.text[pos:], False)) if piece.text]

    def quoted(self, tokens: Collection[str]) -> list[str]:
        """Those of `tokens` that the caller's text spells."""
        return [found[0] for found, is_own in self._spellings(tokens) if not is_own]

    def _spellings(self, tokens: Collection[str]) -> list[tuple[re.Match[str], bool]]:
        starts, ends, pos = [], [], 0
        for text, is_control in self.segments:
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
