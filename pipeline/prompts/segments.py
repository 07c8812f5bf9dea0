"""The three things that a prompt is made of: text, images, and token ids.

Each kind says how it reads, as `spelling`, and what the model is given for it, as `encode`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Self, TypeAlias

from unspool.requests.chat_request import ImagePart
from unspool.stages.lexing.vocabulary import Vocabulary
from unspool.tokenizers.tokenizer import Tokenizer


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

    # Code that knows only text segments takes it for its placeholder.
    is_control = True

    @property
    def text(self) -> str:
        return self.placeholder

    def __iter__(self) -> Iterator[str | bool]:
        return iter((self.text, self.is_control))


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
