"""Tells the reader of an engine's deltas which of them came in one read from the network."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from unspool.chunks import ChunkReader, EngineError
from unspool.events import TokenDelta


@dataclass(slots=True)
class Burst:
    """While `under_way`, output may be held: `flush` is awaited before the engine is read again."""

    flush: Callable[[], Awaitable[None]]
    under_way: bool = False

    def begin(
        self, events: list[bytes], reader: ChunkReader, breaks: frozenset[str]
    ) -> Iterable[TokenDelta]:
        """The merged deltas of one read. Most reads make one, and so have no output to hold."""
        delta = reader.read_plain(events)
        if delta is not None and breaks.isdisjoint(delta.text or ""):
            return (delta,)
        self.under_way = True
        return merged(map(reader.read_event, events), breaks)


current_burst: ContextVar[Burst | None] = ContextVar("current_burst", default=None)
"""Set by the task that reads the deltas, since a pipeline stands between it and the engine."""


def merged(deltas: Iterable[TokenDelta | None], breaks: frozenset[str]) -> Iterator[TokenDelta]:
    """The deltas of one read, with each run of plain ones as one, which is parsed and encoded once.

    A delta with one of `breaks` may hold a marker. It stays apart, so that the count of reasoning
    tokens is exact even with no tokenizer. So does a delta with logprobs.
    """
    text, ids = "", list[int]()
    try:
        for delta in deltas:
            if delta is None:
                continue
            if delta.text and delta.logprobs is None and breaks.isdisjoint(delta.text):
                text += delta.text
                ids += delta.token_ids
                continue
            if text:
                yield TokenDelta(text, ids)
                text, ids = "", []
            yield delta
    except EngineError:
        if text:
            yield TokenDelta(text, ids)
        raise
    if text:
        yield TokenDelta(text, ids)
