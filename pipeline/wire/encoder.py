"""What the encoders share: the life of a response, and how a turn can fail."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable
from typing import TypeVar

import msgspec

from unspool.events import CallAborted, Frame, Message, SourceError, UnspoolError
from unspool.events.stream import STOPPED
from unspool.requests.chat_request import Json
from unspool.runtime.closing import close_all

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode


def to_json(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # a lone surrogate can be written only as an escape
        return json.dumps(value, separators=(",", ":")).encode()


class TurnFailed(UnspoolError):
    """A turn has no honest finish reason in the client's protocol, and must be an error there."""

    def __init__(self, message: str, code: str = "engine_error") -> None:
        super().__init__(message)
        self.code = code


def outcome(reason: str | None, completed: int, aborted: Iterable[CallAborted]) -> str:
    """`stop`, `tool_calls`, `length` or `content_filter`; anything else raises `TurnFailed`."""
    if reason in ("length", "repetition"):
        return "length"
    if reason is None:
        raise TurnFailed("The stream ended without a finish reason.")
    if reason not in ("stop", "tool_calls", "content_filter"):
        raise TurnFailed(f"The engine gave up on the turn: {reason}.")
    if not completed and (codes := sorted({c.code for c in aborted if c.reason != STOPPED})):
        message = f"The model tried to call a tool and failed: {', '.join(codes)}."
        raise TurnFailed(message, "invalid_tool_call")
    return reason


def outcome_of(message: Message) -> str:
    return outcome(message.finish_reason, len(message.tool_calls), message.aborted_calls)


class Encoder(ABC):
    """Encodes one response. Push it with `feed`, then `finish` or `fail`; or iterate over it."""

    id: str
    keep_alive = b": keep-alive\n\n"
    """What to send during a silence. Read it anew each time. It disturbs neither official SDK."""

    def __init__(self) -> None:
        self.ended = False
        """The last event has been given, and any later call gives nothing."""

    def start(self) -> list[Json]:
        """The events that may be sent before the first frame. `feed` gives them otherwise."""
        return self.feed([])

    @abstractmethod
    def feed(self, frame: Frame) -> list[Json]: ...

    @abstractmethod
    def finish(self) -> list[Json]:
        """The closing events; an error, if the turn did not end well."""

    @abstractmethod
    def fail(self, message: str, code: str = "engine_error") -> list[Json]:
        """End the response with the protocol's error."""

    def sse(self, events: Iterable[Json]) -> bytes:
        """Events as the bytes of `text/event-stream`."""
        return b"".join(
            b"event: %b\ndata: %b\n\n" % (e["type"].encode(), to_json(e)) for e in events
        )

    def feed_sse(self, frame: Frame) -> bytes:
        return self.sse(self.feed(frame))

    def finish_sse(self) -> bytes:
        return self.sse(self.finish())

    def stream(self, frames: AsyncIterable[Frame]) -> AsyncGenerator[bytes, None]:
        """The whole response as bytes. Closing it closes `frames`."""
        return self._run(frames, self.feed_sse, self.finish_sse, self.sse)

    async def events(self, frames: AsyncIterable[Frame]) -> AsyncGenerator[Json, None]:
        """The whole response as objects."""
        batches: AsyncIterator[list[Json]] = self._run(frames, self.feed, self.finish, list)
        try:
            async for batch in batches:
                for event in batch:
                    yield event
        finally:
            await close_all([batches])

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
