"""Samples a turn's calls again if none of them stands, unknown to whoever reads the turn.

Each attempt runs the pipeline anew, on what is kept of the one before and then on new tokens. So
the last attempt is a whole turn by itself. The reader is not told again what it has been told, and
nothing is passed on from the start of the first call until one call stands.
"""

import secrets
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from typing import Any, Final

import anyio.to_thread
from msgspec.structs import replace

from unspool.continuing.correction import corrected
from unspool.continuing.writing import Writer, engine_prompt
from unspool.engines import Engine
from unspool.events import (
    CallAborted,
    CallEnd,
    CallStart,
    ChannelDelta,
    Code,
    ContentDelta,
    Event,
    Finish,
    Frame,
    Marker,
    ReasoningDelta,
    ReasoningEnd,
    RequestError,
    Role,
    Text,
    TokenDelta,
    UsageError,
)
from unspool.events.lexical import CALL_CHANNELS, REASONING, STRAY
from unspool.model.turn import Turn, grammar_from
from unspool.tokenizers.tokenizer import any_control

RESAMPLES: Final = 3
_TEXT: Final = (ReasoningDelta, ContentDelta, ChannelDelta)
_OPENERS: Final = (Role.SECTION_OPEN, Role.CALL_OPEN)


async def run_turn(
    turn: Turn,
    engine: Engine,
    *,
    thinking_budget: int | None = None,
    resample: int = RESAMPLES,
    **sampling: Any,
) -> AsyncGenerator[Frame, None]:
    """The frames of a turn, from as many requests as it takes. Closing it stops the engine.

    Args:
        thinking_budget: After so many tokens the reasoning is closed, and the model answers.
        resample: How often to sample the calls again, if none of them is valid and offered.
        sampling: As for `Engine.complete`. `max_tokens` bounds all the requests together, and
            `stop` does not apply to reasoning.
    """
    for name, value in ("thinking_budget", thinking_budget), ("resample", resample):
        if value is not None and (type(value) is not int or value < 0):
            raise UsageError(f"{name} must be an integer, 0 or more, not {value!r}")
    prompt = await anyio.to_thread.run_sync(engine_prompt, turn, turn.prompt)
    writer = Writer(turn, engine, prompt, sampling | {"thinking_budget": thinking_budget})
    attempts = Attempts(writer, resample)
    source: AsyncGenerator[TokenDelta, None] | None = writer.deltas()
    while source is not None:
        async with turn.pipeline(source) as stream:
            async for frame in stream:
                if frame := attempts.passed_on(frame):
                    yield frame
        source = await attempts.another()


class Attempts:
    """Joins the attempts at one choice into one turn."""

    def __init__(
        self, writer: Writer, retries: int, fits: Callable[[CallEnd], bool] = lambda call: True
    ) -> None:
        """`fits` says whether the reader can use a call that is well formed."""
        self._writer, self._fits = writer, fits
        self._wants_prose = not writer.turn.request.callable_functions
        self._retries = max(retries, 1) if self._wants_prose else retries
        self._shown = writer.turn.request
        self.failures = 0
        # By kind of event: characters of text, or ends of reasoning.
        self._told, self._to_skip = defaultdict[type, int](int), defaultdict[type, int](int)
        self._held: Frame = []
        self._stands = self._is_spoilt = False
        self._failure: Frame = []  # the latest failed calls
        self._before_calls: list[Text | Marker] | None = None
        self._opener = self._failed_text = ""

    @property
    def is_due(self) -> bool:
        """Whether the attempt has failed, and another will follow."""
        return self._before_calls is not None

    def passed_on(self, frame: Frame) -> Frame:
        """What the reader gets of a frame."""
        if self._stands or not self._retries:
            return frame
        if len(frame) == 1 and not (self._held or self.failures):
            event = frame[0]
            if type(event) is ContentDelta or type(event) is ReasoningDelta:
                self._told[type(event)] += len(event.text)
                return frame
        out: Frame = []
        for event in frame:
            if self._stands:
                out.append(event)
            elif type(event) is Finish:
                out += self._end(event)
            elif self._held or isinstance(event, CallStart | CallAborted):
                self._held.append(event)
                if type(event) is CallEnd:
                    # The calls after an unfit one are withheld too, since they may depend on it.
                    self._is_spoilt = self._is_spoilt or not self._fits(event)
                    if not self._is_spoilt:
                        out += self._held
                        self._stands, self._held = True, []
            elif (new := self._if_new(event)) is not None:
                out.append(new)
        return out

    async def another(self) -> AsyncGenerator[TokenDelta, None] | None:
        """The source of the next attempt, if one is due."""
        pieces, self._before_calls = self._before_calls, None
        if pieces is None:
            return None
        self._to_skip = self._told.copy()
        go_back = self._go_back_for_prose if self._wants_prose else self._go_back_for_calls
        return self._writer.deltas(await anyio.to_thread.run_sync(go_back, pieces))

    def _if_new(self, event: Event) -> Event | None:
        """As much of an event as the reader has not been told."""
        if not isinstance(event, (*_TEXT, ReasoningEnd)):
            return event
        kind, size = type(event), 1 if isinstance(event, ReasoningEnd) else len(event.text)
        known = min(self._to_skip[kind], size)
        self._to_skip[kind] -= known
        self._told[kind] += size - known
        if known == size:
            return None
        if kind is ContentDelta:
            self._failure = []  # the model has chosen to answer in words
        return event if isinstance(event, ReasoningEnd) else replace(event, text=event.text[known:])

    def _end(self, finish: Finish) -> Frame:
        has_answered = self._wants_prose and self._told[ContentDelta]
        # An attempt that adds nothing has not mended the failure before it.
        held = self._held or ([] if has_answered else self._failure)
        codes = {event.code for event in held if type(event) is CallAborted}
        has_failed = self._is_spoilt or codes - (set() if finish.natural else {Code.CUT_CALL})
        may_retry = self.failures < self._retries and self._writer.room > 0 and not has_answered
        if has_failed and may_retry and finish.reason in ("stop", "tool_calls"):
            self._find_calls()
        if not self.is_due:
            return [*held, finish]
        self.failures += 1
        self._failure, self._held, self._is_spoilt = held, [], False
        return []

    def _find_calls(self) -> None:
        """They begin at the first opening marker after all the text that the reader was told."""
        pieces = self._writer.transcript.read("stop").pieces
        untold = sum(self._told[kind] for kind in _TEXT)
        for at, piece in enumerate(pieces):
            if _is_prose(piece):
                untold -= len(piece.text)
            elif isinstance(piece, Marker) and piece.role in _OPENERS and untold <= 0:
                self._before_calls, self._opener = pieces[:at], piece.text
                self._failed_text = "".join(piece.text for piece in pieces[at:])
                return
        if self.failures and not self._held:
            self._before_calls = pieces

    def _go_back_for_calls(self, pieces: Sequence[Text | Marker]) -> list[TokenDelta]:
        """No grammar is added: it would make a slip valid, and deliver wrong data."""
        writer, turn = self._writer, self._writer.turn
        text = "".join(piece.text for piece in pieces)
        codes = {event.code for event in self._failure if type(event) is CallAborted}
        if turn.grammar is not None:
            writer.grammar = grammar_from(turn.request, turn.setup.model, "calls")
        elif codes == {Code.UNKNOWN_TOOL}:
            pass  # no tool may be the right one, so the model is free to answer in words
        else:
            text += self._opener
        written = any_control(turn.markers).sub(" ", self._failed_text).strip()
        with suppress(RequestError):  # the template takes no such messages
            self._shown = corrected(self._shown, written, codes)
            writer.show(self._shown)
        self._reseed()
        return [writer.transcript.keep(text)]

    def _go_back_for_prose(self, pieces: Sequence[Text | Marker]) -> list[TokenDelta]:
        """Go on from the reasoning, if there is any, under a grammar that has no calls."""
        writer, setup = self._writer, self._writer.turn.setup
        ends = [at + 1 for at, piece in enumerate(pieces) if _is_prose(piece) or _closes(piece)]
        pieces = pieces[: max(ends, default=0)]
        kept = [writer.transcript.keep("".join(piece.text for piece in pieces))]
        if writer.transcript.read().channel == REASONING:
            kept.append(writer.write(setup.model.spoken.reasoning_markers[1]))  # type: ignore[index]
        self._reseed()
        if pieces or setup.opening == "reasoning":
            writer.grammar = writer.grammar_after_reasoning()
        else:
            writer.grammar = writer.grammar_inside(setup.opening)
        return kept

    def _reseed(self) -> None:
        """So no two requests are the same. A higher temperature would corrupt the arguments."""
        sampling = self._writer.sampling
        seed = sampling.get("seed", -1)
        # The choices of one request have neighbouring seeds.
        sampling["seed"] = (seed + 1009 if seed >= 0 else secrets.randbits(31)) % 2**31


def _is_prose(piece: Text | Marker) -> bool:
    return type(piece) is Text and piece.channel != STRAY and piece.channel not in CALL_CHANNELS


def _closes(piece: Text | Marker) -> bool:
    return type(piece) is Marker and piece.role == Role.REASONING_CLOSE
