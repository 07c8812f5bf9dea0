"""A rendered prompt, which knows which of its text may become control tokens."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any, Final, NamedTuple

from unspool.events import UsageError
from unspool.part import Part
from unspool.prompts.segments import AnySegment, ImageSegment, Segment
from unspool.requests.chat_request import ChatRequest, Json
from unspool.tokenizers.adapt import tokenizer_of
from unspool.tokenizers.tokenizer import any_control

_BRACKETS: Final = str.maketrans("<[｜", "???")


@dataclass(frozen=True)
class Prompt:
    segments: Sequence[AnySegment]
    by_segment: bool = True
    """The model's encoder tokenizes each segment alone, and not each run of text as a whole."""
    written_tokens: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """What its template writes that may be a control token, for when no tokenizer can say."""

    @cached_property
    def text(self) -> str:
        """Tokenizing this would turn markers in the caller's text into tokens: use `encode`."""
        return "".join(piece.text for piece in self._spelling)

    @cached_property
    def own_text(self) -> str:
        """The text, with no marker in it but the prompt's own."""
        # A format's markers need not be among the tokens that are known here.
        text = "".join(t if own else t.translate(_BRACKETS) for t, own in self._spelling)
        return _any_of(tuple(self.written_tokens)).sub(
            lambda found: found[0] if self._is_own(found) else "?" * len(found[0]), text
        )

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
        if self.by_segment:
            known: dict[AnySegment, Sequence[int]] = {}  # most segments are the same few tags
            for piece in pieces:
                found = known.get(piece) if type(piece) is Segment else piece.encode(tokenizer)
                if found is None:
                    found = known[piece] = piece.encode(tokenizer)
                ids += found
            return ids
        for is_text, run in groupby(pieces, lambda piece: isinstance(piece, Segment)):
            if is_text:
                parts = [part for piece in run for part in piece.spelling]
                ids += tokenizer.encode_parts(parts, is_first=not ids)
            else:
                ids += (token_id for piece in run for token_id in piece.encode(tokenizer))
        return ids

    def split(self, tokens: Collection[str]) -> list[Segment]:
        """The text, cut at those of `tokens` that are the prompt's own."""
        pieces, pos, pattern = list[Segment](), 0, _any_of(tuple(tokens))
        for start, end in self._own_spans:
            for found in pattern.finditer(self.text, start, end):
                pieces += Segment(self.text[pos : found.start()], False), Segment(found[0], True)
                pos = found.end()
        return [piece for piece in (*pieces, Segment(self.text[pos:], False)) if piece.text]

    def quoted(self, tokens: Collection[str]) -> list[str]:
        """Those of `tokens` that the caller's text spells, in whole or in part."""
        return [self.text[start:end] for start, end in self.quoted_spans(tokens)]

    def quoted_spans(self, tokens: Collection[str]) -> list[tuple[int, int]]:
        """Where in `text` each of `quoted` starts and ends."""
        occurrences = _any_of(tuple(tokens)).finditer(self.text)
        return [found.span() for found in occurrences if not self._is_own(found)]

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

    @cached_property
    def _own_spans(self) -> list[tuple[int, int]]:
        spans, end = [], 0
        for is_own, run in groupby((s for s in self._spelling if s.text), itemgetter(1)):
            start, end = end, end + sum(len(segment.text) for segment in run)
            if is_own:
                spans.append((start, end))
        return spans

    def _is_own(self, found: re.Match[str]) -> bool:
        after = bisect_right(self._own_spans, found.start(), key=itemgetter(0))
        return after > 0 and found.end() <= self._own_spans[after - 1][1]


@lru_cache(maxsize=32)
def _any_of(tokens: tuple[str, ...]) -> re.Pattern[str]:
    return any_control(tokens)


TOKEN_NAMES: Final = ("bos_token", "eos_token", "pad_token", "unk_token")
"""The special tokens of a tokenizer's settings that a template may refer to."""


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

    def image_placeholder(self, template: Template | None) -> str | None:
        """What its prompts have in an image's place; None if they show no images."""
        return None

    @abstractmethod
    def render(
        self,
        request: ChatRequest,
        template: Template | None,
        add_generation_prompt: bool,
        image_prompts: Sequence[str] | None,
    ) -> Prompt: ...
