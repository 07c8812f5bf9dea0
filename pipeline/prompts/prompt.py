"""A rendered prompt, which knows which of its text may become control tokens.

It is made of segments: text, images and token ids. Each kind says how it reads, as `spelling`, and
what the model is given for it, as `encode`.
"""

import re
import secrets
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, Final, NamedTuple, Self, TypeAlias

from unspool.events import ToolCall, UsageError
from unspool.part import Part
from unspool.requests.chat_request import ChatRequest, ImagePart, Json
from unspool.stages.lexing.vocabulary import Vocabulary
from unspool.tokenizers.adapt import tokenizer_of
from unspool.tokenizers.tokenizer import Tokenizer, any_control

_BRACKETS: Final = str.maketrans("<[｜", "???")
BREAK: Final = "\u200b"
"""A zero-width space."""


class Segment(NamedTuple):
    """Text."""

    text: str
    is_control: bool
    """Whether a control token's spelling in it is that token. Never so for the caller's text."""

    @property
    def spelling(self) -> Sequence["Segment"]:
        return (self,)

    def encode(self, tokenizer: Tokenizer) -> Sequence[int]:
        return tokenizer.encode(self.text, controls=self.is_control)


@dataclass(frozen=True)
class ImageSegment:
    """An image's place. An engine looks for the placeholder's ids, so it is tokenized alone."""

    part: ImagePart | None
    """None where the caller marked the place in text, and gave no part."""
    placeholder: str

    @property
    def spelling(self) -> Sequence[Segment]:
        return (Segment(self.placeholder, True),)

    def encode(self, tokenizer: Tokenizer) -> Sequence[int]:
        return tokenizer.encode(self.placeholder)


@dataclass(frozen=True)
class TokenSegment:
    """Ids that reach the model as they are. Their text would often tokenize to others."""

    ids: tuple[int, ...]
    spelling: Sequence[Segment]

    @classmethod
    def from_ids(cls, ids: Iterable[int], vocabulary: Vocabulary) -> Self:
        """A marker that ordinary tokens spell reads as ordinary text, as the caller's does."""
        kept, controls = tuple(ids), frozenset(vocabulary.controls.values())
        spelling = [
            Segment(b"".join(map(vocabulary.piece, run)).decode(errors="replace"), is_control)
            for is_control, run in groupby(kept, controls.__contains__)
        ]
        return cls(kept, tuple(spelling))

    def encode(self, tokenizer: Tokenizer) -> Sequence[int]:
        return self.ids


AnySegment: TypeAlias = Segment | ImageSegment | TokenSegment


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


CallWriter = Callable[[Sequence[ToolCall]], str]


class Template(NamedTuple):
    """A chat template, and the tokenizer's settings that it may refer to."""

    source: str
    config: Json
    write_calls: CallWriter | None = None
    """Spells past calls, if the template turns out never to show any."""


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

    def known_effort(self, word: str, template: Template | None) -> str | None:
        """The effort to ask for in the place of a client's word; None leaves it to the model."""
        return word

    def with_own_ids(self, messages: list[Json]) -> list[Json]:
        """`messages`, with the ids that the model would give its calls. It may change them."""
        return messages

    @abstractmethod
    def render(
        self,
        request: ChatRequest,
        template: Template | None,
        add_generation_prompt: bool,
        image_prompts: Sequence[str] | None,
    ) -> Prompt: ...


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
