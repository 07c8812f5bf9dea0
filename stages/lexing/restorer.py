"""Puts back the control tokens that an engine stripped from its text, but left in its ids.

Text may also just lag behind its ids. So a control token counts as stripped only when the text goes
on with what the ids spell after it, or when the turn ends. Text that differs from the ids
in any other way is left as it is.
"""

from collections import deque
from collections.abc import Collection, Iterable


class Restorer:
    __slots__ = ("_held", "expected")

    def __init__(self) -> None:
        self.expected: deque[tuple[str, bool]] = deque()
        """What the ids spell and the text has yet to show, and whether each is a control token."""
        self._held = ""  # text that may be the beginning of the first of those

    def restored(self, text: str, spelled: Iterable[tuple[str, bool]]) -> str:
        """A step's text, with the control tokens that it skipped."""
        expected = self.expected
        expected += (piece for piece in spelled if piece[0])
        text, self._held = self._held + text, ""
        parts, pos = list[str](), 0
        while pos < len(text) and expected:
            piece, is_control = expected.popleft()
            found = text[pos : pos + len(piece)]
            if not piece.startswith(found):
                if not (is_control and expected):
                    expected.clear()
                    return text
                parts.append(piece)
                continue
            if is_control and found != piece:
                expected.appendleft((piece, True))
                self._held = found
                return "".join(parts)
            if found != piece:
                expected.appendleft((piece[len(found) :], False))
            parts.append(found)
            pos += len(found)
        return "".join(parts) + text[pos:]

    def rest(self, stop: str | None, end_tokens: Collection[str]) -> str:
        """What is missing at the end of the text, up to the stop string or the end token."""
        missing = []
        for piece, is_control in self.expected:
            if not is_control or piece in end_tokens or (stop and (stop in piece or piece in stop)):
                break
            missing.append(piece)
        return "".join(missing) + self._held
