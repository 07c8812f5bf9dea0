"""Ends a turn at the model's end token, where the engine does not know it as one."""

from collections.abc import Collection

from msgspec.structs import replace

from unspool.chunks import ChunkReader
from unspool.events import TokenDelta, Usage
from unspool.stages.lexing.vocabulary import Vocabulary


class TurnEnd:
    """It waits for output after the end token, since an engine that stops gives its own usage."""

    def __init__(self, tokens: Collection[str], vocabulary: Vocabulary | None) -> None:
        controls = {} if vocabulary is None else vocabulary.controls
        self._ids = {controls[token] for token in tokens if token in controls}
        self._texts = tuple(tokens) if vocabulary is None else ()
        self._count, self._has_come, self.is_overrun = 0, False, False

    def admits(self, delta: TokenDelta) -> bool:
        """Whether the next delta is still part of the turn."""
        if self._has_come:
            self.is_overrun = True
            return False
        self._count += len(delta.token_ids)
        if self._texts:
            # Several tokens may spell it too, as in an answer or a file that quotes it.
            self._has_come = len(delta.token_ids) <= 1 and (delta.text or "").endswith(self._texts)
        else:
            self._has_come = not self._ids.isdisjoint(delta.token_ids)
        return True

    def finish(self, reader: ChunkReader, prompt_tokens: int | None) -> TokenDelta:
        if self.is_overrun:
            usage = Usage(prompt_tokens, self._count or None)
            return TokenDelta("", finish_reason="stop", usage=usage)
        last = reader.finish()
        self.admits(last)
        is_whole = self._has_come and last.finish_reason == "length"
        return replace(last, finish_reason="stop") if is_whole else last
