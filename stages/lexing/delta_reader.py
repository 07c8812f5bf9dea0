"""Reads the deltas of one stream in full: their text, their ids, and how they end."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Final

from msgspec.structs import replace

from unspool.events import (
    Code,
    Diagnostic,
    Finish,
    Frame,
    Logprobs,
    Marker,
    Text,
    TokenDelta,
    Usage,
    UsageError,
)
from unspool.stages.lexing.aligner import Aligner
from unspool.stages.lexing.lexer import BARRIER, END, Lexer
from unspool.stages.lexing.memory import Memory, Place, Prose, Step, Token
from unspool.stages.lexing.modes import Table
from unspool.stages.lexing.span_tracker import TRIAL_START, Ruler
from unspool.stages.lexing.vocabulary import Controls

_REMEMBERED_CHARS: Final = 96
_REMEMBERED_DEPTH: Final = 16


class Cursor:
    """Where one stream stands. It can leave that as a `Place`, and go on from another."""

    def __init__(
        self, table: Table, start: str, controls: Controls | None, nesting: int, constrained: bool
    ) -> None:
        self.ruler = Ruler()
        self.lexer = Lexer(table, start, nesting, self.ruler)
        self._table = table
        self._controls, self._constrained = controls, constrained
        self._aligner = None if controls is None else Aligner(controls)
        self._detokenizing = False
        self._unspoken_at: int | None = None
        self._usage: Usage | None = None
        self._finish: Finish | None = None

    def skip(self, tokens: int) -> None:
        """Count tokens that went by unread. Offsets need only keep their order."""
        self.ruler.count += tokens
        self.lexer.offset += tokens

    def read(self, frame: Frame) -> Frame:
        out: Frame = []
        for event in frame:
            if type(event) is TokenDelta:
                self._step(event, out)
            else:
                out.append(event)
        return out

    def extras(self, delta: TokenDelta) -> Frame:
        """Take what came beside a delta's text and ids."""
        if self._finish is not None:
            return [_merge(delta.usage, self._finish.usage or Usage())] if delta.usage else []
        self._usage = delta.usage or self._usage
        return [] if delta.logprobs is None else [Logprobs(delta.logprobs)]

    @property
    def _memory(self) -> Memory:
        return (self._controls or self.lexer.table).memory

    @property
    def _breaks(self) -> frozenset[str] | None:
        busy = self._finish or (self._aligner and not self._aligner.idle)
        return None if busy else self.lexer.breaks

    def prose(self) -> Prose:
        lexer = self.lexer
        breaks = None if self.ruler.reaches(lexer.offset) else self._breaks
        return self._memory.prose(lexer.mode.channel, breaks)

    def place(self) -> Place | None:
        """None where the stream holds more than is worth remembering, or has finished."""
        lexer, aligner = self.lexer, self._aligner
        if self._finish or len(lexer.held) > _REMEMBERED_CHARS or lexer.depth > _REMEMBERED_DEPTH:
            return None
        # A vocabulary's memory is of the table that its streams begin with.
        if aligner is not None and (aligner.waiting or lexer.table is not self._table):
            return None
        if (edges := self.ruler.save(lexer.offset)) is None:
            return None
        breaks = None if any(edges) else self._breaks
        state = lexer.save(), aligner and aligner.save(), edges, self._detokenizing
        return self._memory.place(state, lexer.mode.channel, breaks)

    def go_to(self, place: Place) -> None:
        lexing, aligning, edges, self._detokenizing = place.state
        self.lexer.restore(lexing)
        self.ruler.restore(edges, self.lexer.offset)
        if self._aligner is not None:
            self._aligner.restore(aligning)

    def learn(self, place: Place, token: Token) -> Step | None:
        """Try a token in a place, apart from any stream, and remember what it does."""
        text, token_id = token
        if token in place.steps or len(text or "") > _REMEMBERED_CHARS:
            return None
        lexer = self.lexer
        trial = Cursor(lexer.table, lexer.mode.name, self._controls, lexer.nesting, False)
        trial.ruler.count = TRIAL_START
        trial.go_to(place)
        events = trial.read([TokenDelta(text, () if token_id is None else (token_id,))])
        repeatable = trial._unspoken_at is None and trial.lexer.table is lexer.table
        after = trial.place() if repeatable else None
        has_spans = any(type(event) is Marker and event.span for event in events)
        step = None if after is None else Step(events, after, has_spans)
        self._memory.keep(place, token, step)
        return step

    def _step(self, delta: TokenDelta, out: Frame) -> None:
        out += self.extras(delta)
        if self._finish is not None:
            if delta.text or delta.token_ids:
                raise UsageError("a delta brought more output after the one with a finish_reason")
            return
        text, ids = delta.text, delta.token_ids
        lexer, ruler, controls, aligner = self.lexer, self.ruler, self._controls, self._aligner
        offset = lexer.offset + len(lexer.held)
        if controls is None or aligner is None:
            if text is None and ids:
                raise UsageError("a delta with token ids and no text needs tokenizer=")
            ruler.count += len(ids)
            ruler.starts += [offset if text else offset - 1] * len(ids)
            lexer.feed(text or "", out)
        else:
            self._align(text, ids, offset, controls, aligner, out)

        if delta.finish_reason is not None:
            self._end(Finish(delta.finish_reason, delta.stop), out)
        elif len(ruler.starts) > 64 or ruler.pins:
            ruler.forget(lexer.offset)

    def _align(
        self,
        text: str | None,
        ids: Sequence[int],
        offset: int,
        controls: Controls,
        aligner: Aligner,
        out: Frame,
    ) -> None:
        lexer, ruler = self.lexer, self.ruler
        pieces = aligner.read_ids(ids, ruler.count)
        if ids:
            self._detokenizing = text is None
        if text is None:
            text = "".join(pieces)
        for at, token in enumerate(ids, ruler.count) if controls.unspoken else ():
            if token in controls.unspoken:
                before, _, after = text.rpartition(controls.unspoken[token])
                text, self._unspoken_at = before + after, at
        ruler.count += len(ids)
        at, limit = offset, offset + len(text)
        for piece in pieces:
            ruler.starts.append(at if at < limit else limit)
            at += len(piece)

        fed, first = 0, len(out)
        for spelling, end, position in aligner.read_text(text):
            if position is None:
                # Cut off from its last character, a look-alike can be part of no marker.
                lexer.feed(text[fed : end - 1], out, BARRIER)
                fed = end - 1
            else:
                ruler.pins[offset + end - len(spelling)] = position
                ruler.pins[offset + end] = position + 1
        lexer.feed(text[fed:], out)
        self._release(controls, aligner, out)
        if len(out) > first + 1:
            out[first:] = _joined(out[first:])

    def _release(self, controls: Controls, aligner: Aligner, out: Frame) -> None:
        """Let go of what looks like the start of a control token, if the ids show it is none."""
        held = self.lexer.held
        if held and held.lstrip() not in controls.spelled_markers and aligner.is_ordinary(held):
            self.lexer.feed("", out, BARRIER)

    def _end(self, finish: Finish, out: Frame) -> None:
        lexer, ruler, controls, aligner = self.lexer, self.ruler, self._controls, self._aligner
        text_end = ruler.count
        # A grammar lets the model stop only after whole markers.
        then = BARRIER if self._constrained and finish.natural else END
        if controls is None or aligner is None:
            lexer.feed("", out, then)
        else:
            rest = aligner.undecoded() if self._detokenizing else ""
            lexer.feed(rest, out, BARRIER if aligner.is_ordinary(lexer.held) else then)
            unseen = aligner.unseen()
            # The stop token is usually in the ids alone, and belongs to no span.
            if ruler.count - 1 in (self._unspoken_at, *unseen.values()):
                text_end -= 1
            if finish.stop is None and (stripped := sorted(unseen.keys() - controls.end_tokens)):
                message = "The text lacks control tokens that the ids have: keep special tokens."
                out.append(Diagnostic(Code.STRIPPED_TOKENS, message, " ".join(stripped)))
        if finish.natural and lexer.mode.unclosed:
            out.append(Diagnostic(Code.MISSING_MARKER, lexer.mode.unclosed))

        usage, spans = self._usage, None
        if ruler.count:
            spans = ruler.spans(lexer.mode.channel, text_end)
            counted = Usage(None, ruler.count, sum(end - start for start, end in spans.reasoning))
            usage = _merge(usage, counted)
        self._finish = Finish(finish.reason, finish.stop, usage, spans)
        out.append(self._finish)


def _joined(events: Frame) -> Frame:
    """Undo the cuts that barriers leave in text."""
    joined: Frame = []
    for channel, group in groupby(events, lambda event: type(event) is Text and event.channel):
        run: list[Any] = list(group)
        joined += [Text("".join(text.text for text in run), channel)] if channel else run
    return joined


def _merge(reported: Usage | None, counted: Usage) -> Usage:
    """The engine's counts, and ours where it gave none."""
    if reported is None:
        return counted
    gaps = (name for name in Usage.__struct_fields__ if getattr(reported, name) is None)
    return replace(reported, **{name: getattr(counted, name) for name in gaps})
