"""Tells which fragment completes a call's arguments, for stages that see only call events."""

import re

_escapes_quotes_and_braces = re.compile(r'\\.|["{}]').findall


class Completeness:
    """Follows one JSON object, which it takes to be valid so far."""

    def __init__(self) -> None:
        self._unread: list[str] = []
        self._depth, self._in_string = 0, False

    def completed_by(self, fragment: str) -> bool:
        self._unread.append(fragment)
        if not fragment.rstrip().endswith("}"):
            return False
        for found in _escapes_quotes_and_braces("".join(self._unread)):
            if found == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += 1 if found == "{" else -1
        self._unread.clear()
        return self._depth == 0
