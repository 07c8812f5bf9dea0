"""Cleans the body of one response, whole or streamed. It does no I/O.

The methods are coroutines only because a caller's stage may await. If none does, they never pause.
"""

from collections import deque
from typing import Any, Final

import msgspec

from unspool.http_clients.choice_cleaner import ChoiceCleaner, Plan
from unspool.http_clients.exact_json import decode_strictly, dumps, loads
from unspool.http_clients.server_events import EventCutter, data_of, with_data
from unspool.http_clients.splice import Splice
from unspool.requests.chat_request import Json
from unspool.wire.outcomes import TurnFailed

_DONE: Final = b"data: [DONE]\n\n"
_MOST_MISSES: Final = 16
"""After so many splices in a row that fit no event, the provider's events all differ."""
_LABELS: Final = ("id", "object", "created", "model", "system_fingerprint")
"""What a chunk of ours takes from the provider's. Clients add up other fields, such as usage."""


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | Json | None = None


class _Call(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Message(msgspec.Struct):
    content: str | list[Any] | None = None
    tool_calls: list[_Call] | None = None
    function_call: _Function | None = None


class _Readable(msgspec.Struct):
    """The shape of a choice that we can clean. Any other passes as it came."""

    index: int | None = None
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None


def _is_readable(choice: Any) -> bool:
    try:
        msgspec.convert(choice, _Readable)
    except ValueError:
        return False
    return True


def _choices(body: Any) -> list[Any]:
    choices = body.get("choices") if isinstance(body, dict) else None
    return choices if isinstance(choices, list) else []


def error_body(failure: TurnFailed) -> bytes:
    error = {"message": str(failure), "type": "server_error", "param": None, "code": failure.code}
    return dumps({"error": error})


async def clean_whole(data: bytes, plan: Plan) -> bytes:
    """The same bytes, if nothing needs to change. May raise `TurnFailed`."""
    body, changed = loads(data), False
    for given in _choices(body):
        if _is_readable(given) and given.get("message"):
            choice = ChoiceCleaner(plan, is_whole=True)
            try:
                changed |= await choice.patch(given)
            finally:
                await choice.aclose()
            if choice.failure and not (body.get("error") or given.get("error")):
                raise choice.failure
    return dumps(body) if changed else data


class StreamCleaner:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._choices: dict[int, ChoiceCleaner] = {}
        self._latest: Json = {}  # chunk with choices
        self._splice: Splice | None = None  # of the latest event
        self._misses = 0
        self._cutter = EventCutter()
        self.unread: deque[bytes] = deque()
        """Events that wait for `go_on`."""
        self.ended = False
        """We have ended the stream, so the provider's must be read no further."""

    def feed(self, block: bytes) -> bytes:
        """What the client gets for a block of the provider's, up to any event left `unread`."""
        if self._splice is not None and (cleaned := self._splice.apply(block)):
            self._misses = 0
            return cleaned
        self._splice = None
        if not self._cutter.unfinished and block.find(b"\n\n") == len(block) - 2 > 0:
            if cleaned := self._clean_plain(block):  # most reads are one event
                return cleaned
            self.unread += self._cutter.feed(block)
            return b""
        self.unread += self._cutter.feed(block)
        return self._plain_events()

    async def go_on(self) -> bytes:
        cleaned = await self._clean(self.unread.popleft())
        if self.ended:
            self.unread.clear()
        return cleaned + self._plain_events()

    def _plain_events(self) -> bytes:
        out = []
        while self.unread:
            event = self.unread[0]
            if self._splice is not None and (cleaned := self._splice.apply(event)):
                self._misses = 0
            elif not (cleaned := self._clean_plain(event)):
                break
            out.append(cleaned)
            self.unread.popleft()
        if self._cutter.unfinished:  # the next block is no event of its own
            self._splice = None
        return b"".join(out)

    def _clean_plain(self, event: bytes) -> bytes | None:
        """Like `_clean`, for the usual event: one line, and one choice that goes on. Else None."""
        self._splice = None
        if event[:6] != b"data: ":
            return None
        try:
            chunk = decode_strictly(event[6:])
            (given,) = chunk["choices"]
            choice, delta = self._choices[given.get("index", 0)], given["delta"]
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            return None
        if given.get("finish_reason") or chunk.get("error") or type(delta) is not dict:
            return None
        if (changed := choice.patch_plain(delta)) is None:
            return None
        sent = b"data: %b\n\n" % dumps(chunk) if changed else event
        if self._misses < _MOST_MISSES:
            self._splice = Splice.of(event, sent, *choice.repeatable())
            self._misses += self._splice is not None
        return sent

    async def _clean(self, event: bytes) -> bytes:
        """What the client gets for one of the provider's events."""
        data = data_of(event)
        if not data:
            return event
        if data.startswith(b"[DONE]"):
            released = await self.release(failed=False)
            return released if self.ended else released + event
        chunk = loads(data)
        choices = _choices(chunk)
        if not isinstance(chunk, dict) or not all(map(_is_readable, choices)):
            return await self.release(failed=True, but_calls=True) + event
        failed = bool(chunk.get("error")) or chunk.get("object") == "error"
        # Clients raise at an error, so what is held must leave before it.
        before = await self.release(failed=True) if failed else b""
        if not choices:
            return before + event

        self._latest, changed = chunk, False
        for given in choices:
            index = given.get("index") or 0
            if index not in self._choices:
                self._choices[index] = ChoiceCleaner(self._plan, is_whole=False)
            changed |= await self._choices[index].patch(given)
            failed = failed or bool(given.get("error"))
        if not changed and not choices[-1].get("finish_reason"):
            return before + event
        event = with_data(event, dumps(chunk)) if changed else event
        return before + event + (b"" if failed else self._own_ending())

    async def end(self) -> bytes:
        """What the client gets when the provider's body ends."""
        rest = bytes(self._cutter.unfinished)
        if loads(data_of(rest)) is None and not data_of(rest).startswith(b"[DONE]"):
            released = await self.release(failed=False)  # it was cut inside an event, if in any
            return released if self.ended else released + rest
        last = await self._clean(rest)
        released = b"" if self.ended else await self.release(failed=False)
        return last + b"\n\n" + released if released else last

    async def release(self, failed: bool, but_calls: bool = False) -> bytes:
        """Chunks with all that is held. A choice that holds calls is spared if `but_calls`."""
        out = b""
        for index, choice in self._choices.items():
            if not (but_calls and choice.holds_calls) and (held := await choice.end(index, failed)):
                labels = {name: self._latest[name] for name in _LABELS if name in self._latest}
                out += with_data(b"", dumps(labels | {"choices": [held]}))
        return out if failed else out + self._own_ending()

    def close(self) -> None:
        for choice in self._choices.values():
            choice.close()

    async def aclose(self) -> None:
        for choice in self._choices.values():
            await choice.aclose()

    def _own_ending(self) -> bytes:
        choices = self._choices.values()
        if failure := next((choice.failure for choice in choices if choice.failure), None):
            self.ended = True
            return with_data(b"", error_body(failure))
        self.ended = sum(choice.stopped for choice in choices) >= max(
            self._plan.choices, len(choices)
        )
        return _DONE if self.ended else b""
