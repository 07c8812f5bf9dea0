"""What the model has written of a turn. It is only kept, and is read when a question comes up."""

from array import array
from collections.abc import Sequence
from typing import Final, NamedTuple

from unspool.events import Event, Finish, Marker, Role, Text, TokenDelta
from unspool.events.lexical import REASONING
from unspool.runtime.compose import Pipeline, map_events
from unspool.runtime.runner import function_of
from unspool.stages import scan
from unspool.stages.lexing.vocabulary import Vocabulary
from unspool.tokenizers.adapt import tokenizer_of

_NEARBY: Final = 64
"""How far to look, in bytes or tokens, where an engine's text and its ids have drifted apart."""


class Reading(NamedTuple):
    """A transcript as the scanner reads it if nothing follows, so with no doubt left open."""

    pieces: list[Text | Marker]
    reasoning_tokens: int | None
    channel: str
    """The one in which it ends."""

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)

    @property
    def is_unfinished(self) -> bool:
        """Whether it ends inside a marker or a character."""
        last = self.pieces[-1] if self.pieces else Text("", self.channel)
        return last.role == Role.CUT if isinstance(last, Marker) else last.text.endswith("\ufffd")

    @property
    def ends_in_reasoning(self) -> bool:
        """The marker that closes reasoning counts as part of it, with its whitespace."""
        last = next((piece for piece in reversed(self.pieces) if piece.text), None)
        return self.channel == REASONING or (last is not None and last.channel == REASONING)


class Transcript:
    def __init__(self, pipeline: Pipeline, vocabulary: Vocabulary | None, channel: str) -> None:
        """`channel` is the one in which the turn starts."""
        self._pipeline, self._vocabulary, self._channel = pipeline, vocabulary, channel
        self._text, self._ids = bytearray(), array("I")

    def add(self, delta: TokenDelta) -> None:
        self._ids.extend(delta.token_ids)
        if delta.text is None:
            self._text += self._spelled(delta.token_ids)
        else:
            self._text += delta.text.encode("utf-8", "replace")

    def read(self, finish_reason: str = "length", then: str = "") -> Reading:
        """`then` is text that the engine has cut off."""
        scanner = next(stage for stage in self._pipeline.stages if function_of(stage) is scan)
        text = self._text.decode(errors="replace") + then
        with Pipeline(scanner, map_events(_unless_logged)).parser() as parser:
            *events, finish = parser.feed(TokenDelta(text, self._ids.tolist(), finish_reason))
        assert isinstance(finish, Finish)
        pieces = [event for event in events if isinstance(event, Text | Marker)]
        channel = self._channel
        if pieces:
            last = pieces[-1]
            channel = last.next_channel if isinstance(last, Marker) else last.channel
        return Reading(pieces, finish.usage.reasoning_tokens if finish.usage else None, channel)

    def cut_off(self, last: TokenDelta) -> str:
        """What an engine left out at a stop string: that string, and the rest of its last token."""
        stop = last.stop or ""
        before = (self._text[-_NEARBY:] + ((last.text or "") + stop).encode())[-_NEARBY:]
        spelled = self._spelled([*self._ids[-_NEARBY:], *last.token_ids])
        _, found, rest = spelled.rpartition(before)
        return stop + (rest.decode(errors="ignore") if found else "")

    def keep(self, text: str) -> TokenDelta:
        """Drop all but `text`, which the transcript begins with. It is returned with its ids."""
        kept = TokenDelta(text, self._ids_of(text.encode()))
        self._text, self._ids = bytearray(), array("I")
        self.add(kept)
        return kept

    def after(self, prompt: str | list[int]) -> str | list[int]:
        """The prompt from which an engine goes on."""
        text = self.read().text
        return prompt + text if isinstance(prompt, str) else prompt + self._ids_of(text.encode())

    def _spelled(self, ids: Sequence[int]) -> bytes:
        return b"" if self._vocabulary is None else b"".join(map(self._vocabulary.piece, ids))

    def _ids_of(self, text: bytes) -> list[int]:
        """The model's own ids wherever they spell `text`, and the tokenizer's for what is left.

        A cut may fall inside a token, and llama-server sends no id for part of a character.
        """
        if self._vocabulary is None:
            return []
        tokenizer, ids, at = tokenizer_of(self._vocabulary), list[int](), 0
        for token in self._ids:
            piece = tokenizer.piece(token)
            found = text.find(piece, at, at + len(piece) + _NEARBY)
            if found > at and _is_text(piece) and _is_text(text[at:found]):
                ids += tokenizer.encode(text[at:found].decode(), controls=False)
                at = found
            if found == at and piece:
                ids.append(token)
                at += len(piece)
        if rest := text[at:].decode(errors="ignore"):
            # Where the engine gave ids, every control token was among them.
            ids += tokenizer.encode(rest, controls=not self._ids)
        return ids


def _is_text(data: bytes) -> bool:
    return "\ufffd" not in data.decode(errors="replace")


def _unless_logged(event: Event) -> Event | None:
    """The turn's own pipeline reports the diagnostics."""
    return event if isinstance(event, Text | Marker | Finish) else None
