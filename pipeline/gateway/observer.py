"""Runs each stream of the gateway, and counts, logs and records how it went."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest, multiprocess

from unspool.events import CallAborted, Code, Diagnostic, Finish, Frame, Usage
from unspool.recordings import record
from unspool.runtime.compose import Pipeline
from unspool.runtime.logs import host_logger
from unspool.runtime.runner import Source, Stream

_NORMAL = ("stop", "tool_calls")
_REASONS = (*_NORMAL, "length", "abort")


@dataclass(frozen=True)
class Recorder:
    folder: Path
    only_abnormal: bool


class Observer:
    def __init__(self, recorder: Recorder | None) -> None:
        self._recorder = recorder
        self._registry = registry = CollectorRegistry()
        self.requests = Counter(
            "unspool_requests",
            "Requests, by HTTP status.",
            ["protocol", "status"],
            registry=registry,
        )
        self._turns = Counter(
            "unspool_turns", "Streams, by how they ended.", ["ending"], registry=registry
        )
        self._diagnostics = Counter(
            "unspool_diagnostics", "Diagnostics.", ["code"], registry=registry
        )
        self._tokens = Counter(
            "unspool_tokens", "Tokens of finished streams.", ["kind"], registry=registry
        )
        self._open = Gauge(
            "unspool_open_streams", "Open streams.", multiprocess_mode="livesum", registry=registry
        )
        for code in Code:
            self._diagnostics.labels(code)  # a rate needs the zero before the first one

    def metrics(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        everyone = CollectorRegistry()
        multiprocess.MultiProcessCollector(everyone)  # type: ignore[no-untyped-call]
        return generate_latest(everyone)

    async def run(
        self,
        pipeline: Pipeline,
        source: Source,
        id: str,
        deliver: Callable[[Frame], Awaitable[None]],
    ) -> None:
        """Hand each frame to `deliver`. The engine is read no faster than that returns."""
        stream, path = self._start(pipeline, source, id)
        ending, diagnosed, aborted = "client_left", False, False
        self._open.inc()
        try:
            async with stream:
                async for frame in stream:
                    for event in frame:
                        if type(event) is Diagnostic:
                            diagnosed = True
                            self._diagnostics.labels(event.code).inc()
                        elif type(event) is CallAborted:
                            aborted = True
                        elif type(event) is Finish:
                            ending = event.reason if event.reason in _REASONS else "other"
                            ending = "bad_call" if ending == "stop" and aborted else ending
                            self._count(event.usage or Usage())
                    await deliver(frame)
        except Exception:
            ending = "failed"
            raise
        finally:
            self._open.dec()
            self._turns.labels(ending).inc()
            if (logger := host_logger()) is not None:
                logger.info("turn ended", response_id=id, ending=ending)
            if (
                path
                and self._recorder
                and self._recorder.only_abnormal
                and ending in _NORMAL
                and not diagnosed
            ):
                path.unlink(missing_ok=True)

    def _start(self, pipeline: Pipeline, source: Source, id: str) -> tuple[Stream, Path | None]:
        if self._recorder is not None:
            path = self._recorder.folder / f"{id}.jsonl"
            try:
                return record(pipeline, source, path, response_id=id), path
            except OSError as error:
                if (logger := host_logger()) is not None:
                    logger.error("recording failed", response_id=id, error=str(error))
        return pipeline(source, log_context={"response_id": id}), None

    def _count(self, usage: Usage) -> None:
        for name in Usage.__struct_fields__:
            self._tokens.labels(name.removesuffix("_tokens")).inc(max(getattr(usage, name) or 0, 0))
