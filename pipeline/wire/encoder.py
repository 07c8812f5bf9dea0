"""What the encoders share: the life of a response, from its first event to its last."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Mapping
from typing import Final, TypeVar

from unspool.events import Frame, SourceError, UsageError
from unspool.requests.chat_request import Json, to_json
from unspool.runtime.closing import close_all
from unspool.wire.call_gate import CallGate
from unspool.wire.offer import Callee, Callees
from unspool.wire.outcomes import TurnFailed
from unspool.wire.silences import fill_silences

KEEP_ALIVE: Final = 10
"""Seconds of silence after which a stream gets a keep-alive."""

T = TypeVar("T")


class Encoder(ABC):
    """Encodes one response. Push it with `feed`, then `finish` or `fail`; or iterate over it.

    A subclass spells out a protocol with the five methods that come first, and perhaps `sse`.
    """

    id: str

    def __init__(
        self,
        stream_calls: bool = False,
        callees: Mapping[str, Callee] | None = None,
        choices: int = 1,
    ) -> None:
        self._callees = Callees(callees or {})
        self._gates = [CallGate(self._callees, stream_calls) for _ in range(choices)]
        self._failure_status = 500
        self._opened = False
        self.ended = False
        """The last event has been given, and any later call gives nothing."""

    def opening_events(self) -> list[Json]:
        """What comes first, once."""
        return []

    @abstractmethod
    def frame_events(self, frame: Frame, choice: int) -> list[Json]:
        """The events for a frame, which may be empty. A call in it has been let through."""

    def empty_events(self) -> list[Json]:
        """What a keep-alive is made of. With none, it is a comment."""
        return []

    @abstractmethod
    def closing_events(self, reason: str) -> list[Json]:
        """The end of a turn that went well: `stop`, `tool_calls`, `length` or `content_filter`."""

    @abstractmethod
    def error_events(self, message: str, code: str) -> list[Json]:
        """The end of any other turn."""

    def note_prompt(self, tokens: int, window: Callable[[], int | None]) -> None:  # noqa: B027
        """For a protocol that tells of the prompt's size, or that it has filled the window.

        `window` is asked at the end of the turn, since an engine may not have said it before.
        """

    def start(self) -> list[Json]:
        """The events that may be sent before the first frame. `feed` gives them otherwise."""
        return self.feed([])

    def feed(self, frame: Frame, choice: int = 0) -> list[Json]:
        """The events for a frame. Only Chat Completions has more than one `choice`."""
        if self.ended:
            return []
        gate = self._gates[choice]
        events = [] if self._opened else self.opening_events()
        self._opened = True
        events += self.frame_events(gate.admit(frame), choice)
        return events + self.fail(str(gate.failure), gate.failure.code) if gate.failure else events

    def keep_alive_events(self) -> list[Json]:
        """Events that add nothing to the message, to send during a silence.

        Some clients give up on a stream that has only comments or pings.
        """
        return [] if self.ended else self.start() + self.empty_events()

    @property
    def keep_alive(self) -> bytes:
        """`keep_alive_events` as bytes. Read it anew each time, and send all that you read."""
        return self.sse(self.keep_alive_events()) or b": keep-alive\n\n"

    def finish(self) -> list[Json]:
        """The closing events; an error, if the turn did not end well."""
        if self.ended:
            return []
        try:
            reasons = [gate.outcome() for gate in self._gates]
        except TurnFailed as failure:
            return self.fail(str(failure), failure.code)
        self.ended = True
        return self.closing_events(reasons[0])

    def fail(self, message: str, code: str = "engine_error", status: int = 500) -> list[Json]:
        """End the response with the protocol's error, of the kind that this HTTP status has."""
        self._failure_status = status
        had_ended, self.ended = self.ended, True
        return [] if had_ended else self.error_events(message, code)

    def sse(self, events: Iterable[Json]) -> bytes:
        """Events as the bytes of `text/event-stream`."""
        return b"".join(
            b"event: %b\ndata: %b\n\n" % (e["type"].encode(), to_json(e)) for e in events
        )

    def feed_sse(self, frame: Frame, choice: int = 0) -> bytes:
        return self.sse(self.feed(frame, choice))

    def finish_sse(self) -> bytes:
        return self.sse(self.finish())

    def stream(
        self, frames: AsyncIterable[Frame], *, keep_alive: float | None = KEEP_ALIVE
    ) -> AsyncGenerator[bytes, None]:
        """The whole response as bytes. Closing it closes `frames`.

        A keep-alive follows each `keep_alive` seconds of silence, for which a task of its own reads
        `frames`. With None there are neither keep-alives nor that task.
        """
        chunks = self._run(frames, self.feed_sse, self.finish_sse, self.sse)
        return self._kept_alive(chunks, keep_alive, lambda: b"" if self.ended else self.keep_alive)

    async def events(
        self, frames: AsyncIterable[Frame], *, keep_alive: float | None = KEEP_ALIVE
    ) -> AsyncGenerator[Json, None]:
        """As `stream`, but as objects."""
        batches: AsyncGenerator[list[Json], None] = self._run(frames, self.feed, self.finish, list)
        batches = self._kept_alive(batches, keep_alive, self.keep_alive_events)
        try:
            async for batch in batches:
                for event in batch:
                    yield event
        finally:
            await close_all([batches])

    def _kept_alive(
        self, batches: AsyncGenerator[T, None], seconds: float | None, filler: Callable[[], T]
    ) -> AsyncGenerator[T, None]:
        if seconds is None:
            return batches
        if not seconds > 0:
            raise UsageError(f"keep_alive must be a positive number of seconds, not {seconds}")
        return fill_silences(batches, seconds, filler)

    async def _run(
        self,
        frames: AsyncIterable[Frame],
        feed: Callable[[Frame], T],
        finish: Callable[[], T],
        convert: Callable[[list[Json]], T],
    ) -> AsyncGenerator[T, None]:
        try:
            async for frame in frames:
                if data := feed(frame):
                    yield data
            if data := finish():
                yield data
        except SourceError as error:
            yield convert(self.fail(str(error), error.code))
        except Exception:
            # To the SDKs a stream that merely stops is a success, so they are told first.
            yield convert(self.fail("The stream failed on the server.", "server_error"))
            raise
        finally:
            await close_all([frames])
