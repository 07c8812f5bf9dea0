"""The scanner: what is structure and what is text, and in which channel."""

from collections.abc import AsyncIterable, AsyncIterator, Sequence
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from unspool.events import (
    Code,
    Diagnostic,
    Finish,
    Frame,
    Logprobs,
    Text,
    TokenDelta,
    Usage,
    UsageError,
)
from unspool.stages.lexing.aligner import Aligner
from unspool.stages.lexing.lexer import BARRIER, END, Lexer
from unspool.stages.lexing.modes import Table
from unspool.stages.lexing.ruler import Ruler
from unspool.stages.lexing.vocabulary import Controls
from unspool.stages.limits import DEFAULT_LIMITS, Limits


async def scan(
    frames: AsyncIterable[Frame],
    *,
    table: Table,
    start: str,
    controls: Controls | None = None,
    limits: Limits = DEFAULT_LIMITS,
    constrained: bool = False,
) -> AsyncIterator[Frame]:
    """Turn `TokenDelta`s into `Text` and `Marker`s, and the finishing one into `Finish`."""
    scanner = _Scanner(table, start, controls, limits, constrained)
    plain, inert = (None, {}) if controls is None else (controls.plain, controls.inert)
    breaks, channel, unread = None, "", 0
    async for frame in frames:
        out: Frame | None = None
        match frame:
            case [delta] if (
                type(delta) is TokenDelta
                and delta.finish_reason is None
                and delta.logprobs is None
                and delta.usage is None
            ):
                text, ids = delta.text, delta.token_ids
                token = ids[0] if len(ids) == 1 else -1
                # Most steps are one ordinary token in the middle of some text.
                if breaks is not None:
                    piece = inert.get(token)
                    if piece is not None and (piece == text or text is None):
                        unread += 1
                        yield [Text(piece, channel)]
                        continue
                    ordinary = plain is None or not ids or token in plain
                    if ordinary and text and breaks.isdisjoint(text):
                        unread += len(ids)
                        yield [Text(text, channel)]
                        continue
                out = scanner.step_in_time(token, text, unread)
        if out is None:
            out = scanner.read(frame, unread)
        breaks, channel, unread = scanner.breaks, scanner.lexer.mode.channel, 0
        if out:
            yield out


class _Scanner:
    """The state of one stream, for the steps that need a closer look."""

    def __init__(
        self, table: Table, start: str, controls: Controls | None, limits: Limits, constrained: bool
    ) -> None:
        self.ruler = Ruler()
        self.lexer = Lexer(table, start, limits.nesting, self.ruler)
        self.breaks: frozenset[str] | None = None
        self._controls, self._constrained = controls, constrained
        self._aligner = None if controls is None else Aligner(controls)
        self._detokenizing = False
        self._unspoken_at: int | None = None
        self._usage: Usage | None = None
        self._finish: Finish | None = None

    def step_in_time(self, token: int, text: str | None, unread: int) -> Frame | None:
        """Read a known token that came with its own text, and so needs no aligning; else None."""
        controls, aligner, lexer, ruler = self._controls, self._aligner, self.lexer, self.ruler
        if controls is None or aligner is None or self._finish is not None:
            return None
        piece = controls.plain.get(token) or controls.spellings.get(token)
        if not (aligner.idle and piece and (piece == text or text is None)):
            piece = controls.texts.get(token)
            if not (piece and (piece == text or text is None) and aligner.read_ordinary(piece)):
                return None
        ruler.count += unread + 1
        lexer.offset += unread
        ruler.starts.append(lexer.offset + len(lexer.held))
        out: Frame = []
        lexer.feed(piece, out)
        if aligner.idle:
            self.breaks = lexer.breaks
        else:
            self._release(controls, aligner, out)
            out = _joined(out) if len(out) > 1 else out
        if len(ruler.starts) > 64:
            ruler.forget(lexer.offset)
        return out

    def read(self, frame: Frame, unread: int) -> Frame:
        """Read any frame, after `unread` tokens went by. Offsets need only keep their order."""
        self.ruler.count += unread
        self.lexer.offset += unread
        out: Frame = []
        for event in frame:
            if type(event) is TokenDelta:
                self._step(event, out)
            else:
                out.append(event)
        return out

    def _step(self, delta: TokenDelta, out: Frame) -> None:
        if self._finish is not None:
            self._step_after_finish(delta, self._finish, out)
            return
        if delta.logprobs is not None:
            out.append(Logprobs(delta.logprobs))
        if delta.usage is not None:
            self._usage = delta.usage

        text, ids = delta.text, delta.token_ids
        lexer, ruler, controls, aligner = self.lexer, self.ruler, self._controls, self._aligner
        offset = lexer.offset + len(lexer.held)
        if controls is None or aligner is None:
            if text is None and ids:
                raise UsageError("a delta with token ids and no text needs tokenizer=")
            ruler.count += len(ids)
            ruler.starts += [offset if text else offset - 1] * len(ids)
            lexer.feed(text or "", out)
            self.breaks = lexer.breaks
        else:
            self._align(text, ids, offset, controls, aligner, out)

        if delta.finish_reason is not None:
            self._end(Finish(delta.finish_reason, delta.stop), out)
            self.breaks = None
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
        self.breaks = self.lexer.breaks if aligner.idle else None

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

    def _step_after_finish(self, delta: TokenDelta, finish: Finish, out: Frame) -> None:
        if delta.text or delta.token_ids:
            raise UsageError("a delta brought more output after the one with a finish_reason")
        if delta.usage is not None:
            out.append(_merge(delta.usage, finish.usage or Usage()))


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
