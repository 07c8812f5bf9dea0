"""Splits the bytes of `text/event-stream` into the data of its events."""

from typing import Final

from unspool.chunks import EngineError

MAX_EVENT_BYTES: Final = 64 * 2**20
_RETURN, _NEWLINE = b"\r\n"  # `in` finds a number faster than a string of one byte


class EventSplitter:
    """It takes a whole read at a time, so the caller knows which events came together."""

    def __init__(self) -> None:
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
            or len(block) > MAX_EVENT_BYTES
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
            elif not line and self._size <= MAX_EVENT_BYTES:
                if data := b"\n".join(self._data):
                    events.append(data)
                self._data, self._size = [], 0
        if self._size + len(self._line) > MAX_EVENT_BYTES:
            raise EngineError(f"the engine sent an event of over {MAX_EVENT_BYTES >> 20} MiB")
        return events
