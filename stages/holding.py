"""Holds text back for a stage that must see what follows, and keeps every event in order."""

from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from typing import Final, TypeAlias

from msgspec.structs import replace

from unspool.events import (
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    ChannelDelta,
    ContentDelta,
    Event,
    Finish,
    Frame,
    ReasoningDelta,
    ReasoningEnd,
    Stop,
)

TextDelta: TypeAlias = ReasoningDelta | ContentDelta | ChannelDelta | ArgumentsDelta

_ENDS_A_RUN: Final = (ReasoningEnd, CallStart, CallEnd, Finish, Stop)
_SHORT: Final = 1024
"""So much held text is read again at every delta."""
_REREADS: Final = 128
"""More is read again only once it has grown by one part in so many, which keeps time linear."""


class Holder:
    """Decides how much of a run of text may leave. Subclass it, and pass it to `hold_text`."""

    held = ""
    """The text that has come, and has not left."""

    def release(self, final: bool) -> Iterable[str | Event]:
        """Take what may leave off the front of `held`, and give the texts or events for it.

        `final` says that the run is over. What is still held after that leaves as it is.
        """
        raise NotImplementedError

    def take(self, length: int) -> str:
        """Remove the first `length` characters from `held`, and return them."""
        taken, self.held = self.held[:length], self.held[length:]
        return taken


async def hold_text(
    frames: AsyncIterable[Frame], holder_for: Callable[[TextDelta], Holder | None]
) -> AsyncIterator[Frame]:
    """Pass each run of text through the holder that `holder_for` gives for its first delta, if any.

    A run ends at text of another kind, at either end of a call, and at the end of reasoning or of
    the turn. Any other event, such as a diagnostic, waits for the text that came before it.
    """
    run: _Run | None = None
    async for frame in frames:
        out: Frame = []
        for event in frame:
            if run is not None and run.is_ended_by(event):
                run.release(out, final=True)
                run = None
            if run is None and isinstance(event, TextDelta):
                holder = holder_for(event)
                run = None if holder is None else _Run(event, holder)
            if run is None:
                out.append(event)
            else:
                run.add(event, out)
        yield out
    if run is not None:
        out = []
        run.release(out, final=True)
        yield out


def lane_of(delta: TextDelta) -> object:
    """What the deltas of one text have in common."""
    if isinstance(delta, ChannelDelta):
        return delta.channel
    return delta.index if isinstance(delta, ArgumentsDelta) else type(delta)


class _Run:
    def __init__(self, first: TextDelta, holder: Holder) -> None:
        self._first, self._lane, self._holder = first, lane_of(first), holder
        self._unseen: list[str] = []  # by the holder
        self._length = self._seen = 0
        self._waiting: deque[tuple[int, Event]] = deque()  # each with the length before it

    def is_ended_by(self, event: Event) -> bool:
        if isinstance(event, TextDelta):
            return lane_of(event) != self._lane
        if isinstance(event, CallAborted):
            return event.index is not None
        return isinstance(event, _ENDS_A_RUN)

    def add(self, event: Event, out: Frame) -> None:
        if isinstance(event, TextDelta):
            self._unseen.append(event.text)
            self._length += len(event.text)
            if len(self._holder.held) <= _SHORT + _REREADS * (self._length - self._seen):
                self.release(out, final=False)
        else:
            self._waiting.append((self._length, event))
            self._pass_waiting(out, self._seen - len(self._holder.held))

    def release(self, out: Frame, final: bool) -> None:
        holder = self._holder
        holder.held += "".join(self._unseen)
        self._unseen, self._seen = [], self._length
        for piece in holder.release(final):
            if isinstance(piece, Stop):  # nothing counts after it
                self._pass_waiting(out, self._length)
            if piece != "":
                out.append(replace(self._first, text=piece) if isinstance(piece, str) else piece)
        if final and holder.held:
            out.append(replace(self._first, text=holder.take(len(holder.held))))
        self._pass_waiting(out, self._seen - len(holder.held))

    def _pass_waiting(self, out: Frame, released: int) -> None:
        while self._waiting and self._waiting[0][0] <= released:
            out.append(self._waiting.popleft()[1])
