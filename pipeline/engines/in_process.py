"""What the sources for vLLM's and SGLang's Python objects share: iterating, and closing."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence
from typing import Any, Self

from msgspec.structs import replace

from unspool.chunks import EngineError
from unspool.events import TokenDelta, UsageError
from unspool.requests.chat_request import Json
from unspool.runtime.closing import close_all
from unspool.stages.lexing.delta_types import well_typed


class OutputSource(ABC):
    """The deltas of one choice. It suits `async for`, and `for` unless the engine is async."""

    def __init__(self, outputs: Any, index: int | None, ids_only: bool) -> None:
        if inspect.isawaitable(outputs):
            raise UsageError("await the engine's call first, and pass what it returns")
        if index is not None and (type(index) is not int or index < 0):
            raise UsageError(f"index must be the number of a choice, not {index!r}")
        self._outputs: Iterator[Any] | AsyncIterator[Any]
        if isinstance(outputs, AsyncIterable):
            self._outputs = aiter(outputs)
        elif isinstance(outputs, Iterable) and not isinstance(outputs, dict | str | bytes):
            self._outputs = iter(outputs)
        else:
            self._outputs = iter([outputs])
        self._to_close = [outputs, self._outputs]
        self._index, self._ids_only = index, ids_only
        self._finished = self._has_text = False
        self._held_ids: list[int] = []
        self._held_logprobs: list[Json] = []

    @abstractmethod
    def _read(self, output: Any) -> TokenDelta | None:
        """What is new in the chosen choice, if the output has it."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> TokenDelta:
        try:
            while self._to_close:
                if isinstance(self._outputs, AsyncIterator):
                    output = await anext(self._outputs, _END)
                else:
                    output = next(self._outputs, _END)
                if output is _END:
                    self._check_finished()
                    break
                if (delta := self._step(output)) is not None:
                    return delta
        except Exception:
            await self.aclose()
            raise
        await self.aclose()
        raise StopAsyncIteration

    def __iter__(self) -> Iterator[TokenDelta]:
        if isinstance(self._outputs, AsyncIterator):
            raise UsageError("the engine's outputs are asynchronous: use async for")
        return self._iterate(self._outputs)

    async def aclose(self) -> None:
        """Close the engine's generator, which is how an engine learns to abort the request."""
        await close_all(self._to_close)

    def close(self) -> None:
        """`aclose`, for an engine that is not asynchronous."""
        if isinstance(self._outputs, AsyncIterator):
            raise UsageError("the engine's outputs are asynchronous: use aclose")
        while self._to_close:
            getattr(self._to_close.pop(), "close", lambda: None)()

    def _iterate(self, outputs: Iterator[Any]) -> Iterator[TokenDelta]:
        try:
            if self._to_close:
                yield from (delta for delta in map(self._step, outputs) if delta is not None)
                self._check_finished()
        finally:
            self.close()

    def _is_chosen(self, index: int) -> bool:
        if index and self._index is None:
            raise UsageError("the outputs hold several choices, and a stream has one: pass index=")
        return index == (self._index or 0) and not self._finished

    def _step(self, output: Any) -> TokenDelta | None:
        delta = self._read(output)
        if delta is None:
            return None
        delta = well_typed(delta)
        self._finished = delta.finish_reason is not None
        if self._ids_only or delta.text is None:
            delta = replace(delta, text=None)
        elif not self._has_text:
            return self._before_text(delta)
        return delta if delta.text or delta.token_ids or self._finished else None

    def _before_text(self, delta: TokenDelta) -> TokenDelta | None:
        """Hold ids until text comes. If none ever does, the engine is not detokenizing."""
        self._held_ids += delta.token_ids
        self._held_logprobs += delta.logprobs or ()
        if not (delta.text or self._finished):
            return None
        self._has_text = True
        # An end token alone, or a stop string, rightly leaves no text.
        is_spelled = delta.text or delta.stop or len(self._held_ids) < 2
        text, logprobs = delta.text if is_spelled else None, self._held_logprobs or None
        return replace(delta, text=text, token_ids=self._held_ids, logprobs=logprobs)

    def _check_finished(self) -> None:
        if not self._finished:
            choice = "" if self._index is None else f" for choice {self._index}"
            raise EngineError(f"the engine's outputs ended without a finish reason{choice}")


_END = object()


def logprob_entry(
    chosen: tuple[str | None, float], top: Sequence[tuple[str | None, float]]
) -> Json:
    """A token's text and log probability, and its rivals, in the shape of OpenAI's chat API."""

    def entry(text: str | None, logprob: float) -> Json:
        raw = list((text or "").encode(errors="replace"))
        return {"token": text or "", "logprob": logprob, "bytes": raw}

    return entry(*chosen) | {"top_logprobs": [entry(*rival) for rival in top]}
