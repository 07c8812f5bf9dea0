"""The one rule for the finish reason: it is `tool_calls` if a complete call came before it."""

from msgspec.structs import replace

from unspool.events import CallEnd, Event, Finish


class CallTally:
    """Stands at the way out of any stage that can make, drop or abort a call."""

    def __init__(self) -> None:
        self.completed = 0

    def passed(self, event: Event) -> Event:
        """`event` as it should leave. A turn that was cut short keeps the reason for that."""
        if type(event) is CallEnd:
            self.completed += 1
        elif type(event) is Finish and event.natural:
            return replace(event, reason="tool_calls" if self.completed else "stop")
        return event
