"""Text that is on its way into a diagnostic."""

from typing import Final

from unspool.events import Code, Diagnostic, Frame

BLOCK_CHARS: Final = 65_536


class Spill:
    """Gathers text and reports it in blocks of a fixed size.

    That bounds memory, and keeps the diagnostics the same however the stream was cut.
    """

    def __init__(self, code: Code, message: str) -> None:
        self._code, self._message = code, message
        self._parts: list[str] = []
        self._size = 0

    def add(self, text: str, out: Frame) -> None:
        self._parts.append(text)
        self._size += len(text)
        if self._size > BLOCK_CHARS:
            text = "".join(self._parts)
            starts = range(0, len(text), BLOCK_CHARS)
            *blocks, rest = (text[start : start + BLOCK_CHARS] for start in starts)
            self._parts, self._size = [rest], len(rest)
            for block in blocks:
                self._report(block, out)

    def flush(self, out: Frame) -> None:
        if self._parts:
            self._report("".join(self._parts), out)
            self._parts, self._size = [], 0

    def _report(self, text: str, out: Frame) -> None:
        # Whitespace between markers is framing.
        if text.strip():
            out.append(Diagnostic(self._code, self._message, text))
