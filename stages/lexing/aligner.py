"""Tells control tokens from their look-alikes.

A step's text and ids need not describe the same span: text lags, and ids go missing. So the two
are paired by order, not by position. The ids give a verdict on each spelling of a control token
that they contain, and the nth such spelling in the text takes the nth verdict. With no verdict,
spelling decides.

Say that the ids are `<`, `/think`, `>` and then the control token `</think>`. They queue two
verdicts for that spelling: a look-alike, then the token. However late the text comes, its first
"</think>" stays text, and its second is a marker.
"""

import codecs
from collections import defaultdict, deque
from collections.abc import Sequence

from unspool.stages.lexing.vocabulary import Controls


class Aligner:
    """Follows the ids and the text of one stream."""

    __slots__ = ("_bytes", "_controls", "_id_tail", "_text_tail", "_verdicts", "waiting")

    def __init__(self, controls: Controls) -> None:
        self._controls = controls
        self._bytes = b""  # of a character that is not whole yet
        self._id_tail = self._text_tail = ""
        # A real token's position, or None for a look-alike.
        self._verdicts: defaultdict[str, deque[int | None]] = defaultdict(deque)
        self.waiting = 0
        """How many verdicts the text has yet to take."""

    @property
    def idle(self) -> bool:
        """Nothing is half seen, so a step of plain tokens may pass unread."""
        return not (self.waiting or self._id_tail or self._text_tail or self._bytes)

    def read_exact(self, ids: Sequence[int], text: str | None) -> str | None:
        """Take a step that needs no verdicts, and give its text. Leave any other step unread.

        It needs none if text and ids are level and spell the same, and no look-alike ends in it.
        """
        controls, tail = self._controls, self._id_tail
        if self.waiting or self._bytes or tail != self._text_tail:
            return None
        spelled = controls.text_of(ids)
        if not spelled or (text is not None and text != spelled):
            return None
        if tail or not controls.suspects.isdisjoint(ids):
            found, tail = controls.spot(tail, spelled)
            if len(found) != sum(map(controls.spellings.__contains__, ids)):
                return None
            self._id_tail = self._text_tail = tail
        return spelled

    def read_ids(self, ids: Sequence[int], position: int) -> list[str]:
        """The text of each token; the first is at `position`. Call `read_text` next."""
        controls, pieces = self._controls, []
        for token_id in ids:
            is_whole = not self._bytes and controls.learn(token_id)
            piece = controls.pieces[token_id] if is_whole else self._decode(token_id)
            if token_id in controls.spellings:
                self._read_control(token_id, position)
            elif self._id_tail or not is_whole or token_id in controls.suspects:
                self._read_ordinary(piece)
            pieces.append(piece)
            position += 1
        return pieces

    def read_text(self, text: str) -> list[tuple[str, int, int | None]]:
        """Each spelling that has a verdict: it, its end, and its position if it is the token."""
        judged = []
        spellings, self._text_tail = self._controls.spot(self._text_tail, text)
        for spelling, end in spellings:
            if verdicts := self._verdicts[spelling]:
                self.waiting -= 1
                judged.append((spelling, end, verdicts.popleft()))
        return judged

    def is_ordinary(self, held: str) -> bool:
        """Whether `held` begins like a control token, while the ids show that it is none."""
        tail = self._text_tail
        return not self.waiting and held.lstrip() == tail != "" and self._id_tail.startswith(tail)

    def undecoded(self) -> str:
        """A replacement character, if the ids ended inside a character."""
        return self._bytes.decode(errors="replace")

    def unseen(self) -> dict[str, int]:
        """The control tokens that the text never showed, and where each first was."""
        return {
            spelling: min(positions)
            for spelling, verdicts in self._verdicts.items()
            if (positions := [position for position in verdicts if position is not None])
        }

    def _read_ordinary(self, text: str) -> None:
        """Expect each look-alike that `text` completes."""
        look_alikes, self._id_tail = self._controls.spot(self._id_tail, text)
        for spelling, _ in look_alikes:
            self._expect(spelling, None)

    def _read_control(self, token_id: int, position: int) -> None:
        """Expect a control token, and any look-alike that its first character completes."""
        controls = self._controls
        own = controls.spellings[token_id]
        if self._id_tail:
            self._read_ordinary(own[0])
        self._expect(own, position)
        self._id_tail = own[-1] if token_id in controls.suspects else ""

    def _decode(self, token_id: int) -> str:
        raw = self._bytes + self._controls.vocabulary.piece(token_id)
        text, used = codecs.utf_8_decode(raw, "replace", False)
        self._bytes = raw[used:]
        return text

    def _expect(self, spelling: str, verdict: int | None) -> None:
        self._verdicts[spelling].append(verdict)
        self.waiting += 1
