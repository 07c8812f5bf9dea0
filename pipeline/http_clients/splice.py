"""Most events differ from the one before them in one string, and so need not be decoded."""

import re
from collections.abc import Callable
from typing import Final, Self

from unspool.http_clients.text_fields import REASONING_FIELDS

_STRING: Final = re.compile(rb'"[^"\\\x00-\x1f]+"')
_plain_string, _is_plain = _STRING.match, _STRING.fullmatch
_has_word: Final = re.compile(r"\w").search


class Splice:
    """An event and what the client got for it, both cut wherever their text stands.

    `take` gets the text of each like event, and says whether that fares as the first one did.
    """

    def __init__(self, given: list[bytes], sent: list[bytes], take: Callable[[str], bool]) -> None:
        self._given, self._sent, self._take = given, sent, take
        self._is_same = given == sent
        self._start = len(given[0])

    @classmethod
    def of(cls, event: bytes, sent: bytes, text: str, take: Callable[[str], bool]) -> Self | None:
        """None if the text could be mistaken for the JSON around it, or is escaped there."""
        string = b'"%b"' % text.encode()
        if not (_has_word(text) and _is_plain(string)) or text in REASONING_FIELDS:
            return None
        if string not in event:
            return None
        return cls(event.split(string), sent.split(string), take)

    def apply(self, event: bytes) -> bytes | None:
        """What the client gets, if the event is a like one."""
        found = _plain_string(event, self._start)
        if found is None or event != (string := found[0]).join(self._given):
            return None
        try:
            text = string[1:-1].decode()
        except UnicodeDecodeError:
            return None
        if not self._take(text):
            return None
        return event if self._is_same else string.join(self._sent)
