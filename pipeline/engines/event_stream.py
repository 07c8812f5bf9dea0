"""Splits each read of `text/event-stream` into its events, and merges the deltas in them."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass

from unspool.chunks import ChunkReader, EngineError
from unspool.events import TokenDelta

_RETURN, _NEWLINE = b"\r\n"  # `in` finds a number faster than a string of one byte


class EventSplitter:
    """It takes a whole read at a time, so the caller knows which events came together."""

    def __init__(self, max_bytes: int = 64 * 2**20) -> None:
        self._max_bytes = max_bytes  # of one event
        self._line = bytearray()  # the line that has not ended yet
        self._data: list[bytes] = []  # the data lines of the event that has not ended yet
        self._size = 0
        self._after_return = False
        self.done = False
        """`[DONE]` has come, so the rest of the stream need not be read."""

    def feed(self, block: bytes) -> list[bytes]:
        """The data of each event that this block completes, unless it is empty, up to `[DONE]`."""
        if self._after_return or _RETURN in block:
            whole = block.removeprefix(b"\n") if self._after_return else block
            self._after_return = block.endswith(b"\r")
            block = whole.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        # Nearly every read is whole events of one line each.
        events = block[6:-2].split(b"\n\ndata: ")
        if (
            self._line
            or self._data
            or block[:6] != b"data: "
            or block[-2:] != b"\n\n"
            or _NEWLINE in b"".join(events)
            or not all(events)
            or len(block) > self._max_bytes
        ):
            events = self._by_lines(block)
        if b"[DONE]" in events:
            self.done = True
            del events[events.index(b"[DONE]") :]
        return events

    def _by_lines(self, block: bytes) -> list[bytes]:
        lines = block.split(b"\n")
        rest = lines.pop()
        if self._line and lines:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        events = []
        for line in lines:
            if line.startswith((b"data:", b"\xef\xbb\xbfdata:")):  # a stream may open with a BOM
                self._data.append(line.partition(b":")[2].removeprefix(b" "))
                self._size += len(line)
            elif not line and self._size <= self._max_bytes:
                if data := b"\n".join(self._data):
                    events.append(data)
                self._data, self._size = [], 0
        if self._size + len(self._line) > self._max_bytes:
            raise EngineError(f"the engine sent an event of over {self._max_bytes >> 20} MiB")
        return events


@dataclass(slots=True)
class Burst:
    """Lets the reader of an engine's deltas answer all those of one network read with one write.

    While `under_way`, more deltas of the same read follow, and the reader may hold its output.
    The engine's source awaits `flush` before it waits for the network again.
    """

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
