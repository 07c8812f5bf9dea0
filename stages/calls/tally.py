"""Follows calls by their events alone, for any stage that can make, drop or abort one."""

import re

from msgspec.structs import replace

from unspool.events import CallEnd, Event, Finish

_escapes_quotes_and_braces = re.compile(r'\\.|["{}]').findall


class Completeness:
    """Tells which fragment completes a call's arguments, which it takes to be valid so far."""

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


class CallTally:
    """The one rule for the finish reason: it is `tool_calls` if a complete call came before it."""

    def __init__(self) -> None:
        self.completed = 0

    def passed(self, event: Event) -> Event:
        """`event` as it should leave. A turn that was cut short keeps the reason for that."""
        if type(event) is CallEnd:
            self.completed += 1
        elif type(event) is Finish and event.natural:
            return replace(event, reason="tool_calls" if self.completed else "stop")
        return event
