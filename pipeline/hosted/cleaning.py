"""`clean_chat`: each field of a chat has a parser, and all their calls meet the provider's own.

reasoning ──────────────┬─► FieldReader ───┬─► text
content ─► LeadingTags ─┴─► ContentReader ─┴─► recovered calls ─┬─► CallMerger ─► assign_ids
tool_calls ─────────────────────────────────────────────────────┘
"""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from msgspec.structs import replace

from unspool.events import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    Code,
    Diagnostic,
    Event,
    Finish,
    Frame,
    ReasoningDelta,
    ReasoningEnd,
    TokenDelta,
    UsageError,
)
from unspool.events.lexical import REASONING
from unspool.hosted.call_merger import CallMerger
from unspool.hosted.call_names import call_in_name
from unspool.hosted.chat_chunks import CallFragment, ChatChunks
from unspool.hosted.field_reader import FieldReader, opening_shown
from unspool.hosted.foreign_calls import ContentReader
from unspool.hosted.leading_tags import TAGS, LeadingTags
from unspool.hosted.request_setup import answer_tags, named_model
from unspool.model.loading import ModelSource
from unspool.model.stream_setup import Setup, read_setup
from unspool.requests.tools import toolbox_for
from unspool.runtime.compose import Pipeline
from unspool.runtime.runner import Stream
from unspool.stages import assign_ids
from unspool.stages.calls.toolbox import Toolbox


def clean_chat(
    chunks: Iterable[Any] | AsyncIterable[Any],
    model: ModelSource,
    tools: Sequence[Mapping[str, Any]] | None = None,
    *,
    tool_choice: str | dict[str, Any] | None = "auto",
    starts_in_reasoning: bool = False,
) -> Stream:
    """The events of a chat completion, with the markup that its provider leaked parsed out.

    Args:
        chunks: Chat-completion chunks or one whole completion, as dicts or an SDK's objects.
        model: A `Model`, a name for `load`, or a provider's id, which need not be known.
        tools: The request's tools. They type values, and a call to any other is aborted.
        tool_choice: The request's choice. A call that it excludes is not delivered.
        starts_in_reasoning: The endpoint begins `content` with reasoning that has no opening tag.
    """
    setup = read_setup(named_model(model), tools=tools, tool_choice=tool_choice)
    format = setup.model.format
    if starts_in_reasoning and format.reasoning_markers is None:
        raise UsageError(f"the output of {format.name} cannot start inside reasoning")
    opening = "reasoning" if starts_in_reasoning else "turn"
    setup = replace(setup, opening=opening, answer_tags=answer_tags(setup.model.name))
    source = ChatChunks(chunks)
    return cleaning_pipeline(setup, source.is_whole)(source, log_context={"format": format.name})


def cleaning_pipeline(setup: Setup, is_whole: bool = False) -> Pipeline:
    """A pipeline that reads the frames of a `ChatReader`, and not an engine's deltas."""
    clean = partial(_clean, setup=setup, is_whole=is_whole)
    return Pipeline(clean, partial(assign_ids, new_id=setup.new_id))


async def _clean(
    frames: AsyncIterable[Frame], *, setup: Setup, is_whole: bool
) -> AsyncIterator[Frame]:
    with closing(ChatTurn(setup, is_whole)) as turn:
        async for frame in frames:
            out: Frame = []
            for event in frame:
                turn.read(event, out)
            if out:
                yield out


class ChatTurn:
    """Reads the events of a `ChatReader`. Its calls still need their ids."""

    def __init__(self, setup: Setup, is_whole: bool) -> None:
        self._may_show_start = is_whole and setup.opening == "turn"
        self._setup, self._opening = setup, setup.opening
        self._tools = toolbox_for(setup.tools, setup.tool_choice)
        given = Toolbox(self._tools.schemas) if setup.keeps_given_calls else self._tools
        self._calls = CallMerger(given, partial(call_in_name, setup), setup.taken_ids)
        self._tags: LeadingTags | None = None
        self._reasoning: FieldReader | None = None
        self._content: FieldReader | ContentReader | None = None
        self._in_reasoning = False
        self._stop: str | None = None

    def read(self, event: Event, out: Frame) -> None:
        if type(event) is ReasoningDelta:
            self._read_reasoning(event, out)
        elif type(event) is CallFragment:
            if self._tags is not None and self._tags.holds_only_space:
                self._read_tagged("", out, is_last=True)
            self._end_reasoning(out)
            self._release_space(out)
            self._calls.given(event, out)
        elif type(event) is Finish:  # the runner's, since the chunks never reached their own end
            self._finish(replace(event, stop=event.stop or ""), out)
        elif type(event) is not TokenDelta:
            out.append(event)
        elif event.text:
            if self._tags is not None and self._tags.is_over:
                self._read_answer(event.text, out)
            else:
                self._read_tagged(event.text, out)
        if type(event) is TokenDelta and event.finish_reason is not None:
            self._finish(Finish(event.finish_reason, event.stop, event.usage), out)

    def close(self) -> None:
        for reader in filter(None, (self._reasoning, self._content)):
            reader.close()

    def _read_tagged(self, text: str, out: Frame, is_last: bool = False) -> None:
        """Read the beginning of `content`, which may be reasoning in the provider's tags."""
        self._tags = self._tags or LeadingTags(self._providers_tags())
        for piece in self._tags.feed(text, is_last):
            if piece.channel == REASONING:
                self._read_reasoning(ReasoningDelta(piece.text), out)
            else:
                self._read_answer(piece.text, out)

    def _providers_tags(self) -> frozenset[str]:
        if self._opening != "turn":
            return frozenset()
        own = self._setup.model.spoken.reasoning_markers or ()
        return TAGS - self._setup.answer_tags - {marker.strip() for marker in own}

    def _read_answer(self, text: str, out: Frame) -> None:
        if self._in_reasoning:
            self._end_reasoning(out)
        if self._content is None:
            if self._may_show_start:
                self._opening = opening_shown(self._setup, text)
            if self._tools.schemas and not self._tools.forbidden:
                self._content = ContentReader(self._setup, self._opening, self._tools)
            else:
                self._content = FieldReader(self._setup, self._opening)
            self._opening, self._may_show_start = "turn", False
        self._take(self._content.feed(text), out)

    def _read_reasoning(self, delta: ReasoningDelta, out: Frame) -> None:
        self._in_reasoning, self._opening, self._may_show_start = True, "turn", False
        if self._setup.model.format.reasoning_markers is None:
            out.append(delta)
        else:
            self._reasoning = self._reasoning or FieldReader(self._setup, "reasoning")
            self._take_from_reasoning(self._reasoning.feed(delta.text), out)

    def _end_reasoning(self, out: Frame, reason: str = "stop", stop: str | None = None) -> None:
        if self._reasoning is not None:
            self._take_from_reasoning(self._reasoning.end(reason, stop), out)
        elif self._in_reasoning:
            out.append(ReasoningEnd())
        self._reasoning, self._in_reasoning = None, False

    def _release_space(self, out: Frame) -> None:
        """Space that might have led to a marker belongs before the provider's call, not after."""
        if self._content is not None and self._content.holds_only_space:
            self._take(self._content.end(), out)
            self._content = None

    def _finish(self, finish: Finish, out: Frame) -> None:
        if self._tags is not None and not self._tags.is_over:
            self._read_tagged("", out, is_last=True)
        self._stop = finish.stop
        self._end_reasoning(out, finish.reason, finish.stop)
        if self._content is not None:
            self._take(self._content.end(finish.reason, finish.stop), out)
        self._calls.finish(finish.natural, out)
        out.append(replace(finish, stop=self._stop))  # the runner's tally settles its reason

    def _take_from_reasoning(self, frame: Frame, out: Frame) -> None:
        """The field needs no closing tag."""
        unclosed = Code.UNCLOSED_REASONING
        self._take([e for e in frame if not (type(e) is Diagnostic and e.code == unclosed)], out)

    def _take(self, frame: Frame, out: Frame) -> None:
        for event in frame:
            if type(event) is CallEnd:
                self._calls.recovered(event)
            elif type(event) is Finish:
                self._stop = event.stop  # None, if the stop string was a call's closing marker
            elif type(event) is not CallStart and type(event) is not ArgumentsDelta:
                out.append(event)
