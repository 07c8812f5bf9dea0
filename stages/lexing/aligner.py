"""Tells control tokens from their look-alikes.

A step's text and ids need not describe the same span: text lags, and ids go missing. So the two
are paired by order, not by position. The ids give a verdict on each spelling of a control token
that they contain, and the nth such spelling in the text takes the nth verdict. With no verdict,
spelling decides.
"""

import codecs
from collections import defaultdict, deque
from collections.abc import Sequence

from unspool.stages.lexing.vocabulary import Controls

_Decoder = codecs.getincrementaldecoder("utf-8")


class _Spotter:
    """Finds the spellings of control tokens in text that comes in pieces."""

    __slots__ = ("_controls", "tail")

    def __init__(self, controls: Controls) -> None:
        self._controls = controls
        self.tail = ""
        """The end of the text so far, if it begins a spelling."""

    def spot(self, text: str) -> list[tuple[str, int]]:
        """Each spelling that `text` completes, and where in `text` it ends."""
        controls, carried = self._controls, len(self.tail)
        window, self.tail = self.tail + text, ""
        found, pos = [], 0
        while match := controls.pattern.search(window, pos):
            pos = match.end()
            found.append((match[0], pos - carried))
        pos = max(pos, len(window) - controls.longest)
        while match := controls.first_character.search(window, pos):
            if window[match.start() :] in controls.prefixes:
                self.tail = window[match.start() :]
                break
            pos = match.end()
        return found


class Aligner:
    """Follows the ids and the text of one stream."""

    __slots__ = ("_controls", "_decoder", "_ids", "_text", "_verdicts", "_waiting", "idle")

    def __init__(self, controls: Controls) -> None:
        self._controls = controls
        self._decoder = _Decoder("replace")
        self._ids, self._text = _Spotter(controls), _Spotter(controls)
        # A real token's position, or None for a look-alike.
        self._verdicts: defaultdict[str, deque[int | None]] = defaultdict(deque)
        self._waiting = 0
        self.idle = True
        """Nothing is half seen, so a step of plain tokens may pass unread."""

    def read_ids(self, ids: Sequence[int], position: int) -> list[str]:
        """The text of each token; the first is at `position`. Call `read_text` next."""
        controls, decoder = self._controls, self._decoder
        pieces = []
        whole = not decoder.getstate()[0]
        for at, token_id in enumerate(ids, position):
            piece = controls.plain.get(token_id) if whole else None
            if piece is None or self._ids.tail:
                raw = controls.vocabulary.piece(token_id)
                piece = decoder.decode(raw)
                began_whole, whole = whole, not decoder.getstate()[0]
                if token_id in controls.spellings:
                    self._ids.tail = ""
                    self._expect(controls.spellings[token_id], at)
                else:
                    for spelling, _ in self._ids.spot(piece):
                        self._expect(spelling, None)
                    loud = controls.first_character.search(piece) or token_id in controls.unspoken
                    if began_whole and whole and not loud and "\ufffd" not in piece:
                        controls.plain[token_id] = piece
            pieces.append(piece)
        return pieces

    def read_text(self, text: str) -> list[tuple[str, int, int | None]]:
        """Each spelling that has a verdict: it, its end, and its position if it is the token."""
        judged = []
        for spelling, end in self._text.spot(text):
            if verdicts := self._verdicts[spelling]:
                self._waiting -= 1
                judged.append((spelling, end, verdicts.popleft()))
        half_seen = self._waiting or self._ids.tail or self._text.tail
        self.idle = not (half_seen or self._decoder.getstate()[0])
        return judged

    def is_ordinary(self, held: str) -> bool:
        """Whether `held` begins like a control token, while the ids show that it is none."""
        tail = self._text.tail
        if not tail or held.lstrip() != tail or not self._ids.tail.startswith(tail):
            return False
        return not self._waiting

    def undecoded(self) -> str:
        """A replacement character, if the ids ended inside a character."""
        return self._decoder.decode(b"", final=True)

    def unseen(self) -> dict[str, int]:
        """The control tokens that the text never showed, and where each first was."""
        return {
            spelling: min(positions)
            for spelling, verdicts in self._verdicts.items()
            if (positions := [position for position in verdicts if position is not None])
        }

    def _expect(self, spelling: str, verdict: int | None) -> None:
        self._verdicts[spelling].append(verdict)
        self._waiting += 1
