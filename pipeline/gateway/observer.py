"""Runs each stream of the gateway, and counts, logs and records how it went."""

import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from msgspec.structs import replace
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
    multiprocess,
)

from unspool.continuing.attempts import Attempts
from unspool.engines.credentials import Secrets
from unspool.events import CallAborted, Code, Diagnostic, Finish, Frame, Usage
from unspool.gateway.failures import Description, describe, log_failure
from unspool.gateway.recorder import Recorder, RecordingFile
from unspool.recordings import record
from unspool.runtime.compose import Pipeline
from unspool.runtime.inlet import Source
from unspool.runtime.logs import host_logger

Deliver = Callable[[Frame], Awaitable[None] | None]
"""It gives the write to wait for, if there is one."""

_NORMAL = ("stop", "tool_calls")
_REASONS = (*_NORMAL, "length", "abort")
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640, 1280)
_TOKENS = tuple(2**power for power in range(2, 18))


class Observer:
    def __init__(self, recorder: Recorder | None, secrets: Secrets) -> None:
        self._recorder, self._secrets = recorder, secrets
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
        self._first_token = Histogram(
            "unspool_time_to_first_token_seconds",
            "From asking the engine to the first output.",
            buckets=_SECONDS,
            registry=registry,
        )
        self._turn_seconds = Histogram(
            "unspool_turn_duration_seconds",
            "From asking the engine to the end of the stream.",
            buckets=_SECONDS,
            registry=registry,
        )
        self._turn_tokens = Histogram(
            "unspool_turn_length_tokens",
            "Completion tokens of a finished stream.",
            buckets=_TOKENS,
            registry=registry,
        )
        for code in Code:
            # Each counter is exported at zero, or Prometheus would miss its first increase.
            self._diagnostics.labels(code)

    def metrics(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        _forget_dead_workers(Path(os.environ["PROMETHEUS_MULTIPROC_DIR"]))
        everyone = CollectorRegistry()
        multiprocess.MultiProcessCollector(everyone)  # type: ignore[no-untyped-call]
        return generate_latest(everyone)

    def failed(self, error: Exception, request: object = None, **fields: object) -> Description:
        """Log why a request failed, without its text, and return what its client may be told."""
        description = describe(error, self._secrets)
        log_failure(error, self._secrets, request, status=description.status, **fields)
        return description

    async def run(
        self,
        pipeline: Pipeline,
        source: Source,
        id: str,
        deliver: Deliver,
        attempts: Attempts | None = None,
    ) -> None:
        """Hand each frame to `deliver`. The engine is read no faster than that returns."""
        if (file := await self._file_for(id)) is None:
            stream = pipeline(source, log_context={"response_id": id})
        else:
            stream = record(pipeline, source, file, response_id=id)
        began, waiting = time.monotonic(), True
        ending, diagnosed, aborted = "client_left", False, False
        why: dict[str, str] = {}
        usage = Usage()
        self._open.inc()
        try:
            async with stream:
                async for frame in stream:
                    if waiting:
                        waiting = False
                        self._first_token.observe(time.monotonic() - began)
                    for event in frame:
                        if type(event) is Diagnostic:
                            diagnosed = True
                            self._diagnostics.labels(event.code).inc()
                        elif type(event) is CallAborted:
                            aborted = True
                        elif type(event) is Finish:
                            ending = event.reason if event.reason in _REASONS else "other"
                            ending = "bad_call" if ending == "stop" and aborted else ending
                            usage = event.usage or usage
                            if ending == "other" and event.reason:  # the engine's own words
                                reason = self._secrets.for_client(event.reason)
                                frame[frame.index(event)] = replace(event, reason=reason)
                    if attempts is not None:
                        frame = attempts.passed_on(frame)
                    if frame and (writing := deliver(frame)) is not None:
                        await writing
        except Exception:
            if ending != "client_left":  # the turn did finish, in a way that the client is refused
                why["cause"] = ending
            ending = "failed"
            raise
        finally:
            if attempts is not None and attempts.is_due:
                # The last attempt is what the client gets, and its usage counts all of them.
                ending = "resampled"
                if file is not None:
                    file.rename(f"{id}-failed{attempts.failures}")
            else:
                self._count(usage)
            self._open.dec()
            self._turn_seconds.observe(time.monotonic() - began)
            self._turns.labels(ending).inc()
            if (logger := host_logger()) is not None:
                logger.info("turn ended", response_id=id, ending=ending, **why)
            if file is not None:
                file.finish(normal=ending in _NORMAL and not diagnosed)

    async def _file_for(self, id: str) -> RecordingFile | None:
        try:
            return None if self._recorder is None else await self._recorder.open(id)
        except OSError as error:
            if (logger := host_logger()) is not None:
                logger.error("recording failed", response_id=id, error=str(error))
            return None

    def _count(self, usage: Usage) -> None:
        if usage.completion_tokens is not None:
            self._turn_tokens.observe(max(usage.completion_tokens, 0))
        for name in Usage.__struct_fields__:
            self._tokens.labels(name.removesuffix("_tokens")).inc(max(getattr(usage, name) or 0, 0))


def _forget_dead_workers(shared: Path) -> None:
    """A worker that was killed could not take its streams off the gauge."""
    if os.name != "posix":
        return  # on Windows, `os.kill(pid, 0)` would signal the process, and not just look for it
    for path in shared.glob("gauge_livesum_*.db"):
        if (pid := path.stem.rpartition("_")[2]).isdecimal():
            try:
                os.kill(int(pid), 0)
            except (ProcessLookupError, PermissionError):
                path.unlink(missing_ok=True)
