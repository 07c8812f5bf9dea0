"""Records a stream while it runs."""

import io
import json
import os
import secrets
import time
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Self, TextIO

import msgspec

from unspool.events import CallStart, Frame, Stop, TokenDelta
from unspool.model.stock_stages import snapshot_of
from unspool.recordings.lines import VERSION, CallId, End, Header, Line, Outcome, Step, Stopped
from unspool.recordings.text_files import create_private
from unspool.runtime.closing import close_all
from unspool.runtime.compose import Pipeline
from unspool.runtime.inlet import Delta, Source, iterator_of
from unspool.runtime.logs import host_logger
from unspool.runtime.runner import Stream, function_of
from unspool.stages import assign_ids
from unspool.stages.lexing.delta_types import well_typed
from unspool.stages.lexing.vocabulary import Vocabulary, added_spaces


def record(
    pipeline: Pipeline,
    deltas: Source,
    file: str | os.PathLike[str] | TextIO,
    *,
    response_id: str | None = None,
    log_context: Mapping[str, object] | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> Stream:
    """`pipeline(deltas)`, with all that is needed to replay it written to `file` as it happens.

    A path must be new, or `FileExistsError` is raised. Only its owner can read the file.
    """
    snapshot = snapshot_of(pipeline)
    response_id = response_id or f"chatcmpl-{secrets.token_hex(12)}"
    tap = _Tap(deltas, file, snapshot.vocabulary, clock)
    created = round(time.time(), 3)
    tap.write(Header(VERSION, response_id, created, snapshot.saved, snapshot.controls))
    if assign_ids in map(function_of, pipeline.stages):
        watch = _IdWatch(tap)
        pipeline = pipeline.insert(watch.before, before=assign_ids)
        pipeline = pipeline.insert(watch.after, after=assign_ids)
    context = {"response_id": response_id, **(log_context or {})}
    return pipeline(tap, log_context=context, on_stop=tap.stopped)


class _IdWatch:
    """Two stages around `assign_ids`, which record the ids that it makes, however it is set up.

    It passes on the very `CallStart` that it was given, unless it has made an id for it.
    """

    def __init__(self, tap: "_Tap") -> None:
        self._tap = tap
        self._entered: deque[CallStart] = deque()

    async def before(self, frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
        async for frame in frames:
            self._entered += (event for event in frame if type(event) is CallStart)
            yield frame

    async def after(self, frames: AsyncIterable[Frame]) -> AsyncIterator[Frame]:
        async for frame in frames:
            for event in frame:
                if type(event) is CallStart and event is not self._entered.popleft():
                    self._tap.write(CallId(event.id))
            yield frame


class _Tap:
    """Stands between a source and its pipeline. Each line is flushed, to survive a crash."""

    def __init__(
        self,
        source: Source,
        file: str | os.PathLike[str] | TextIO,
        vocabulary: Vocabulary | None,
        clock: Callable[[], float],
    ) -> None:
        self._source, self._deltas = source, iterator_of(source)
        self._vocabulary, self._seen = vocabulary, set[int]()
        self._clock, self._began = clock, clock()
        self._outcome: Outcome = "consumer_left"
        self._error: str | None = None
        self._stop: Stopped | None = None
        self._broken = False
        self._owns_file = isinstance(file, str | os.PathLike)
        if isinstance(file, str | os.PathLike):
            file = io.TextIOWrapper(create_private(file), encoding="utf-8", newline="\n")
        self._file = file

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Delta:
        try:
            delta = await anext(self._deltas)
        except StopAsyncIteration:
            self._outcome = "finished"
            raise
        except Exception as error:
            self._outcome, self._error = "source_failed", f"{type(error).__name__}: {error}"
            raise
        for item in delta if isinstance(delta, list | tuple) else [delta]:
            if isinstance(item, str | TokenDelta):
                self._write_step(TokenDelta(item) if isinstance(item, str) else well_typed(item))
        return delta

    def stopped(self, stop: Stop, calls: int | None) -> None:
        """A stage has ended the turn."""
        self._outcome, self._stop = "finished", Stopped(stop.reason, stop.stop, calls)

    async def aclose(self) -> None:
        try:
            self.write(End(self._elapsed(), self._outcome, self._error, self._stop))
            if self._owns_file:
                with suppress(OSError):
                    self._file.close()
        finally:
            await close_all([self._source, self._deltas])

    def write(self, line: Line) -> None:
        if self._broken:
            return
        try:
            text = json.dumps(msgspec.to_builtins(line, enc_hook=float), ensure_ascii=False)
            # A lone surrogate has no UTF-8 form, and its backslash escape is JSON's too.
            self._file.write(text.encode(errors="backslashreplace").decode() + "\n")
            self._file.flush()
        except (OSError, TypeError, ValueError) as error:
            # The live stream matters more than its recording, which will read as cut off.
            self._broken = True
            if (logger := host_logger()) is not None:
                logger.error("recording failed", error=str(error))

    def _write_step(self, delta: TokenDelta) -> None:
        ids, pieces = [int(token_id) for token_id in delta.token_ids], {}
        spaces = 0
        if self._vocabulary is not None:
            if ids and not self._seen:
                spaces = added_spaces(self._vocabulary, ids[0])
            pieces = {i: _readable(self._vocabulary.piece(i)) for i in ids if i not in self._seen}
            self._seen.update(pieces)
        if delta.finish_reason is not None:
            self._outcome = "finished"
        extras = delta.finish_reason, delta.stop, delta.logprobs, delta.usage
        self.write(Step(self._elapsed(), delta.text, ids, *extras, pieces, spaces))

    def _elapsed(self) -> float:
        return round(self._clock() - self._began, 4)


def _readable(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)
