"""Records a stream while it runs."""

import json
import os
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Self, TextIO

import msgspec
from msgspec.structs import replace

from unspool.events import TokenDelta, UsageError
from unspool.recordings.lines import VERSION, CallId, End, Header, Line, Outcome, Step
from unspool.runtime.compose import Pipeline, function_of, setup_of
from unspool.runtime.logs import host_logger
from unspool.runtime.runner import Delta, Source, Stream, close_all, iterator_of
from unspool.stages import assign_ids, drain_calls, scan
from unspool.stages.ids import random_id
from unspool.stages.lexing.vocabulary import Vocabulary


def record(
    pipeline: Pipeline,
    deltas: Source,
    file: str | os.PathLike[str] | TextIO,
    *,
    response_id: str | None = None,
    log_context: Mapping[str, object] | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> Stream:
    """`pipeline(deltas)`, with all that is needed to replay it written to `file` as it happens."""
    setup, scanner = setup_of(pipeline), _options(pipeline, scan)
    if setup is None or scanner is None:
        raise UsageError("record needs a pipeline that was built by pipeline_for")
    vocabulary = controls = None
    if scanner["controls"] is not None:
        vocabulary, table = scanner["controls"].vocabulary, scanner["table"]
        known = vocabulary.controls
        controls = {t: known[t] for t in sorted({*table.tokens, *table.unspoken}) if t in known}
    if drainer := _options(pipeline, drain_calls):
        setup = replace(setup, calls=drainer.get("mode", "incremental"))
    response_id = response_id or f"chatcmpl-{secrets.token_hex(12)}"
    tap = _Tap(deltas, file, vocabulary, clock)
    tap.write(Header(VERSION, response_id, round(time.time(), 3), setup, controls))
    if (assigner := _options(pipeline, assign_ids)) is not None:
        new_id = partial(tap.note_id, assigner.get("new_id", random_id))
        noting: dict[str, Any] = assigner | {"new_id": new_id}
        pipeline = pipeline.replace(assign_ids, partial(assign_ids, **noting))
    return pipeline(tap, log_context={"response_id": response_id, **(log_context or {})})


def _options(pipeline: Pipeline, function: Callable[..., Any]) -> dict[str, Any] | None:
    for stage in pipeline.stages:
        if function_of(stage) is function:
            return getattr(stage, "keywords", {})
    return None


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
        self._broken = False
        self._owns_file = isinstance(file, str | os.PathLike)
        if isinstance(file, str | os.PathLike):
            file = open(file, "w", encoding="utf-8", newline="\n")  # noqa: SIM115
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
                self._write_step(TokenDelta(item) if isinstance(item, str) else item)
        return delta

    async def aclose(self) -> None:
        try:
            self.write(End(self._elapsed(), self._outcome, self._error))
            if self._owns_file:
                with suppress(OSError):
                    self._file.close()
        finally:
            await close_all([self._source, self._deltas])

    def note_id(self, new_id: Callable[[], str]) -> str:
        made = new_id()
        self.write(CallId(made))
        return made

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
        if self._vocabulary is not None:
            pieces = {i: _readable(self._vocabulary.piece(i)) for i in ids if i not in self._seen}
            self._seen.update(pieces)
        if delta.finish_reason is not None:
            self._outcome = "finished"
        extras = delta.finish_reason, delta.stop, delta.logprobs, delta.usage
        self.write(Step(self._elapsed(), delta.text, ids, *extras, pieces))

    def _elapsed(self) -> float:
        return round(self._clock() - self._began, 4)


def _readable(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)
