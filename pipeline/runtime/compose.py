"""Pipelines, and ways to make new ones from old."""

import inspect
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Mapping,
    Sequence,
)
from functools import partial
from typing import Any, Protocol, TypeAlias, cast

from unspool.events import Event, Frame, Message, MessageBuilder, TokenDelta, UsageError
from unspool.runtime.inlet import Delta, OnStop, Source
from unspool.runtime.logs import StreamLog
from unspool.runtime.push import Parser
from unspool.runtime.runner import Stage, Stream, function_of, name_of
from unspool.runtime.whole_output import keywords_of, start_shown
from unspool.stages import scan

Mapped: TypeAlias = Event | Iterable[Event] | None


class Origin(Protocol):
    """What a row of stock stages was set up from."""

    @property
    def format_name(self) -> str:
        """For the log."""

    @property
    def assumed_start(self) -> str | None:
        """The scanner's start, if that is only the model's default, which an output may belie."""


class Pipeline:
    """Stages in a row. It is immutable, serves any number of streams, and is itself a stage.

    `origin` comes from `settings_for`, or from a pipeline among the stages. `record` needs it.
    """

    __slots__ = ("_origin", "_stages")

    def __init__(self, *stages: Stage, origin: Origin | None = None) -> None:
        flat: list[Stage] = []
        for stage in stages:
            if isinstance(stage, Pipeline):
                flat += stage.stages
                origin = origin or stage.origin
            elif callable(stage):
                flat.append(stage)
            else:
                raise UsageError(f"a stage must be callable, not {type(stage).__name__}")
        self._stages, self._origin = tuple(flat), origin

    @property
    def origin(self) -> Origin | None:
        return self._origin

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self._stages

    def __call__(
        self,
        deltas: Source,
        *,
        log_context: Mapping[str, object] | None = None,
        log_text: bool = False,
        on_stop: OnStop | None = None,
    ) -> Stream:
        """Run one stream. Its diagnostics are logged with `log_context`.

        `on_stop` is called if a stage ends the turn, before the source is closed.
        """
        return Stream(self._stages, deltas, self._log(log_context, log_text), on_stop=on_stop)

    def parser(
        self, *, log_context: Mapping[str, object] | None = None, log_text: bool = False
    ) -> Parser:
        """Run one stream by pushing deltas, with no event loop."""
        return Parser(self._stages, self._log(log_context, log_text))

    def parse(self, output: str | Sequence[int], finish_reason: str = "stop") -> Message:
        """Read a whole output, given as text or as token ids.

        Unless `thinking` or `prompt` has said where it starts, the output itself may show that.
        """
        if isinstance(output, str):
            delta = TokenDelta(output, (), finish_reason)
        else:
            delta = TokenDelta(None, token_ids(output, "output"), finish_reason)
        return parse_deltas(for_whole_output(self, delta), [delta])

    def __or__(self, stage: Stage) -> "Pipeline":
        return Pipeline(self, stage)

    def __ror__(self, stage: Stage) -> "Pipeline":
        return Pipeline(stage, self)

    def insert(
        self,
        stage: Stage,
        *,
        before: Callable[..., Any] | None = None,
        after: Callable[..., Any] | None = None,
    ) -> "Pipeline":
        """A copy with `stage` next to another, which is named by its function."""
        if before is not None and after is None:
            at = self._find(before)
        elif after is not None and before is None:
            at = self._find(after) + 1
        else:
            raise UsageError("insert takes either before= or after=")
        return Pipeline(*self._stages[:at], stage, *self._stages[at:], origin=self._origin)

    def replace(self, old: Callable[..., Any], new: Stage) -> "Pipeline":
        """A copy with `new` in the place of the stage whose function is `old`."""
        at = self._find(old)
        return Pipeline(*self._stages[:at], new, *self._stages[at + 1 :], origin=self._origin)

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(map(name_of, self._stages))})"

    def _find(self, wanted: Callable[..., Any]) -> int:
        for at, stage in enumerate(self._stages):
            if stage is wanted or function_of(stage) is wanted:
                return at
        raise UsageError(f"{self!r} has no stage {name_of(wanted)}")

    def _log(self, context: Mapping[str, object] | None, with_text: bool) -> StreamLog:
        own = {} if self._origin is None else {"format": self._origin.format_name}
        return StreamLog({**own, **context} if context else own, with_text)


def for_whole_output(pipeline: Pipeline, output: TokenDelta) -> Pipeline:
    """`pipeline`, starting where `output` shows, if its own start is only the model's default."""
    assumed = pipeline.origin and pipeline.origin.assumed_start
    if not (assumed and pipeline.stages):
        return pipeline
    scanner = pipeline.stages[0]
    if function_of(scanner) is not scan or keywords_of(scanner).get("start") != assumed:
        return pipeline
    start = start_shown(scanner, [output])
    return pipeline if start == assumed else pipeline.replace(scan, partial(scanner, start=start))  # type: ignore[call-arg]


def parse_deltas(pipeline: Pipeline, deltas: Iterable[Delta]) -> Message:
    """The message of one stream, with no event loop."""
    builder = MessageBuilder()
    with pipeline.parser() as parser:
        for delta in deltas:
            builder.add(parser.feed(delta))
        builder.add(parser.finish())
    return builder.message()


def token_ids(ids: Any, what: str) -> list[int]:
    """Ids from any sequence or array, as plain integers."""
    try:
        if not isinstance(ids, bytes | bytearray):
            return [token_id.__index__() for token_id in ids]
    except (TypeError, AttributeError):
        pass
    raise UsageError(f"{what} must be text or a sequence of token ids, not {type(ids).__name__}")


def map_events(function: Callable[[Event], Mapped | Awaitable[Mapped]]) -> Stage:
    """A stage that calls `function`, which may be async, on every event.

    The function returns the event to send on, several events, or None to drop it.
    """
    stage: Any = partial(_map_events, function=function)
    stage.__name__ = f"map_events({name_of(function)})"
    return cast(Stage, stage)


async def _map_events(
    frames: AsyncIterable[Frame], *, function: Callable[[Event], Any]
) -> AsyncIterator[Frame]:
    async for frame in frames:
        out: Frame = []
        for event in frame:
            result = function(event)
            if inspect.isawaitable(result):
                result = await result
            is_many = isinstance(result, Iterable) and not isinstance(result, str | bytes | dict)
            for item in result if is_many else () if result is None else (result,):
                if not isinstance(item, Event):
                    raise UsageError(
                        f"the function given to map_events returned a {type(item).__name__}: "
                        "it must return an event such as ContentDelta(text), several, or None"
                    )
                out.append(item)
        yield out
