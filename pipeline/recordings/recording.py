"""A stream that was saved, and what it takes to run it again."""

from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Iterable,
    Iterator,
    Mapping,
)
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, Literal

import anyio
from msgspec import Struct
from msgspec.structs import replace

from unspool.events import (
    CallAborted,
    CallEnd,
    Code,
    Diagnostic,
    Finish,
    Frame,
    SourceError,
    Stop,
    TokenDelta,
    UsageError,
)
from unspool.formats.parts.sides import Opening
from unspool.hosted.cleaning import cleaning_pipeline
from unspool.hosted.request_setup import hosted_setup
from unspool.model.loading import Model, ModelSource, load, load_offline
from unspool.model.saved_setup import SavedSetup, declared_format
from unspool.model.stock_stages import stock_pipeline
from unspool.model.stream_setup import Setup, read_setup
from unspool.prompts.model_files import TemplateSource
from unspool.recordings.lines import Stopped
from unspool.runtime.compose import Pipeline, for_whole_output
from unspool.runtime.inlet import Delta
from unspool.stages.ids import random_id
from unspool.stages.lexing.modes import start_mode
from unspool.tokenizers.adapt import vocabulary_of
from unspool.tokenizers.tokenizer import UNKNOWN

Ending = Literal["finished", "consumer_left", "source_failed", "cut"]

_INCOMPLETE = {
    "consumer_left": "The recording ends where its consumer left the stream.",
    "cut": "The recording was cut off before the stream ended.",
}


@dataclass(frozen=True, eq=False)
class RecordedVocabulary:
    """The part of a tokenizer that one stream used."""

    controls: Mapping[str, int]
    pieces: dict[int, bytes] = field(default_factory=dict)
    spaces: dict[int, int] = field(default_factory=dict)
    """Of the stream's first token, how many leading spaces the tokenizer drops."""

    def piece(self, token_id: int) -> bytes:
        return self.pieces.get(token_id, UNKNOWN)

    def added_spaces(self, token_id: int) -> int:
        return self.spaces.get(token_id, 0)


class HostedRequest(Struct, frozen=True):
    """How `http_client` read a provider's response."""

    setup: SavedSetup
    answer_tags: list[str] = []
    is_whole: bool = False


@dataclass
class Recording:
    """A recording, an engine's capture, or plain text. Only a recording has a `setup`."""

    steps: Iterable[tuple[float, TokenDelta]]
    """Each delta, and the seconds from the start to its arrival."""
    id: str | None = None
    model: str | None = None
    ending: Ending = "finished"
    error: str | None = None
    setup: SavedSetup | None = None
    vocabulary: RecordedVocabulary | None = None
    call_ids: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    """The arguments of `pipeline_for` that a row of a file of outputs gives."""
    stopped: Stopped | None = None
    chat: list[Delta] | None = None
    """In place of `steps`, where a server has parsed the output into a chat's fields."""
    may_be_parsed: bool = False
    """The steps are a chat's content, which is raw output or else a clean answer."""
    request: HostedRequest | None = None

    @property
    def incomplete(self) -> str | None:
        """A sentence that says so, if the recording stops short of its stream's end."""
        return _INCOMPLETE.get(self.ending)

    def pipeline(self, model: ModelSource | None = None, **options: Any) -> Pipeline:
        """The pipeline of the live stream, for one replay. Arguments of `pipeline_for` override."""
        tokenizer = options.pop("tokenizer", None)
        loaded = replay_model(self, model, tokenizer, options.pop("template", None))
        return replay_pipeline(self, replay_setup(self, loaded, **options))

    async def deltas(self, *, pace: bool = False) -> AsyncGenerator[Delta, None]:
        """A source that plays the stream, at once or at its recorded pace, and ends as it did."""
        began = anyio.current_time()
        for time, delta in self.timed():
            if pace:
                await anyio.sleep_until(began + time)
            yield delta

    def timed(self) -> Iterator[tuple[float, Delta]]:
        """The steps and then the ending, for callers with no event loop."""
        time, finished = 0.0, False
        yield from ((time, item) for item in self.chat or ())
        for time, delta in self.steps:
            finished = finished or delta.finish_reason is not None
            yield time, delta
        if self.ending == "source_failed":
            raise SourceError(self.error)
        if self.incomplete:
            note = Diagnostic(Code.INCOMPLETE_RECORDING, self.incomplete)
            yield time, [note] if finished else [note, TokenDelta("", finish_reason="abort")]


def replay_pipeline(recording: Recording, setup: Setup) -> Pipeline:
    """The stock stages for raw output, and those of `clean_chat` for a parsed chat."""
    if recording.request is not None:
        opening: Opening = "reasoning" if recording.request.setup.opening == "reasoning" else "turn"
        if setup.model.format.reasoning_markers is None:  # it is replayed as another format
            opening = "turn"
        return cleaning_pipeline(replace(setup, opening=opening), recording.request.is_whole)
    is_parsed = recording.chat is not None
    if recording.may_be_parsed:
        text = "".join(delta.text or "" for _, delta in recording.steps)
        is_parsed = not any(token in text for token in setup.model.format.tokens_in(text))
    if is_parsed:
        return cleaning_pipeline(replace(setup, opening="turn"))
    pipeline, stopped = stock_pipeline(setup), recording.stopped
    if recording.setup is None and isinstance(steps := recording.steps, list) and len(steps) == 1:
        pipeline = for_whole_output(pipeline, steps[0][1])
    if stopped is None or stopped.calls is None:
        return pipeline
    return pipeline | partial(_stop_again, stopped=stopped)


async def _stop_again(frames: AsyncIterable[Frame], *, stopped: Stopped) -> AsyncIterator[Frame]:
    """The last delta may hold more than the live stream let through, and no such call may stand."""
    stop, calls = Stop(stopped.reason, stopped.stop), 0
    async for frame in frames:
        out: Frame = []
        for event in frame:
            calls += type(event) is CallEnd
            is_cut = type(event) is CallAborted and event.code is Code.CUT_CALL
            if is_cut or type(event) is Finish or calls > (stopped.calls or 0):
                yield [*out, stop]
                return
            if not (type(event) is Diagnostic and event.code is Code.UNCLOSED_REASONING):
                out.append(event)
        yield out


def replay_model(
    recording: Recording,
    model: ModelSource | None,
    tokenizer: Any,
    template: TemplateSource | None = None,
) -> Model:
    """`model`, or else the one that wrote the recording."""
    saved = recording.request.setup if recording.request else recording.setup
    if isinstance(model, Model):
        vocabulary = load(model, tokenizer, template).vocabulary
        return replace(model, vocabulary=vocabulary or recording.vocabulary)
    tokenizer = recording.vocabulary if tokenizer is None else tokenizer
    if model or template is not None:
        return load(model or recording.model or "", tokenizer=tokenizer, template=template)
    if saved is None:
        return _named_by(recording, tokenizer)
    if saved.lacks_format:
        raise UsageError(f"the recording used a variant of {saved.format}: pass it as model")
    loaded = load(declared_format(saved) or saved.format, tokenizer=tokenizer)
    return replace(loaded, name=saved.model)


def _named_by(capture: Recording, tokenizer: Any) -> Model:
    if capture.model is None:
        raise UsageError("the file does not say which model wrote it: give the model")
    # Adapted first, so that a fault in the tokenizer is not blamed on the model's name.
    vocabulary = None if tokenizer is None else vocabulary_of(tokenizer)
    try:
        return load_offline(capture.model, vocabulary)
    except UsageError as error:
        raise UsageError(f"name the model (--model): {error}") from None


def replay_setup(recording: Recording, model: Model, **options: Any) -> Setup:
    """The live stream's setup, but for `model` and `options`, which are `pipeline_for`'s."""
    options.setdefault("new_id", chain(recording.call_ids, iter(random_id, None)).__next__)
    if (request := recording.request) is not None:
        tools = options.get("tools", request.setup.tools)
        return replace(
            hosted_setup(model, tools, options.get("tool_choice", request.setup.tool_choice)),
            new_id=options["new_id"],
            keeps_given_calls=True,
            taken_ids=frozenset(request.setup.taken_ids),
            answer_tags=frozenset(request.answer_tags),
        )
    saved = recording.setup
    if saved is None:
        return read_setup(model, **recording.options | options)
    kept = ("tools", "tool_choice", "calls", "constrained", "limits", "validate")
    setup = read_setup(model, **{name: getattr(saved, name) for name in kept} | options)
    setup = replace(
        setup, validate_strict=saved.validate_strict, taken_ids=frozenset(saved.taken_ids)
    )
    if model.format.name == saved.format and not setup.model.dialect:
        setup = replace(setup, model=replace(model, dialect=saved.dialect))
    restarted = options.get("thinking") is not None or options.get("prompt") is not None
    if not restarted and start_mode(saved.opening) in model.format.table.modes:
        setup = replace(setup, opening=saved.opening)
    return setup
