"""Reads the deltas of one stream in full: their text, their ids, and how they end."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from unspool.events import (
    Code,
    Diagnostic,
    Finish,
    Frame,
    Logprobs,
    Role,
    Text,
    TokenDelta,
    Usage,
    UsageError,
)
from unspool.events.lexical import REASONING
from unspool.events.stream import NATURAL_REASONS
from unspool.stages.lexing.aligner import Aligner
from unspool.stages.lexing.delta_types import well_typed
from unspool.stages.lexing.lexer import BARRIER, CUT_OFF, END, Lexer
from unspool.stages.lexing.modes import Table
from unspool.stages.lexing.quotations import QuotingLexer
from unspool.stages.lexing.restorer import Restorer
from unspool.stages.lexing.span_tracker import KEPT_STEPS, SpanTracker
from unspool.stages.lexing.vocabulary import Controls, added_spaces
from unspool.stages.limits import Limits


class DeltaReader:
    """Feeds the lexer, tells the span tracker where tokens begin, and makes the `Finish`."""

    def __init__(
        self, table: Table, start: str, controls: Controls | None, limits: Limits, constrained: bool
    ) -> None:
        self._spans = SpanTracker({} if controls is None else controls.pieces)
        # A grammar keeps markers out of text, so under one they always count.
        self.lexer = (
            Lexer(table, start, limits.nesting, self._spans)
            if constrained
            else QuotingLexer(table, start, limits, self._spans)
        )
        self._fed = 0
        """The lexer's offset at the end of the text that it has been given."""
        self._controls, self._constrained = controls, constrained
        self._aligner = None if controls is None else Aligner(controls)
        self._restorer = Restorer()
        self._spells_reasoning = False  # the turn opened its reasoning with ordinary tokens
        self._detokenizing = False
        self._awaits_first_token = controls is not None
        self._unspoken_at: int | None = None
        self._usage: Usage | None = None
        self._finish: Finish | None = None
        self.takes_short_cuts = False
        """Whether a step of ordinary words needs only the lexer, if even that."""

    def read_text(self, text: str, ids: Sequence[int], skipped: int) -> Frame:
        """The events of a step that needs no aligning, after `skipped` tokens of plain text."""
        lexer, spans = self.lexer, self._spans
        if skipped:
            lexer.offset += 1  # for all their text, so that no two markers seem to touch across it
            self._fed += 1
        start = self._fed
        self._fed += len(text)
        if len(spans.steps) > KEPT_STEPS:
            spans.forget(lexer.offset)
        spans.count += skipped + len(ids)
        spans.steps.append((start, self._fed, tuple(ids)))
        out: Frame = []
        lexer.feed(text, out)
        return out

    def read(self, frame: Frame, skipped: int) -> Frame:
        """The events of any frame, after `skipped` tokens of plain text."""
        if skipped:
            self.lexer.offset += 1
            self._fed += 1
            self._spans.count += skipped
        out: Frame = []
        for event in frame:
            if type(event) is TokenDelta:
                self._step(well_typed(event), out)
            else:
                out.append(event)
        settled = not self._awaits_first_token and self._finish is None
        settled = settled and not self._restorer.expected
        self.takes_short_cuts = settled and (self._aligner is None or self._aligner.idle)
        return out

    def extras(self, delta: TokenDelta) -> Frame:
        """Take what came beside a delta's text and ids."""
        if self._finish is not None:
            return [_merge(delta.usage, self._finish.usage or Usage())] if delta.usage else []
        self._usage = delta.usage or self._usage
        return [] if delta.logprobs is None else [Logprobs(delta.logprobs)]

    def _step(self, delta: TokenDelta, out: Frame) -> None:
        if delta.logprobs is not None or delta.usage is not None:
            out += self.extras(delta)
        if self._finish is not None:
            if delta.text or delta.token_ids:
                raise UsageError("a delta brought more output after the one with a finish_reason")
            return
        text, ids = delta.text, delta.token_ids
        controls, aligner = self._controls, self._aligner
        if controls is None or aligner is None:
            if text is None and ids:
                raise UsageError("a delta with token ids and no text needs tokenizer=")
            if text:
                out += self.read_text(text, ids, 0)
            else:
                self._spans.place([self._fed - 1] * len(ids), self.lexer.offset)
        elif self._awaits_first_token and (spaces := self._first_spaces(text, ids, controls)):
            self._align(text, ids, controls, aligner, out, spaces)
        elif not self._restorer.expected and (spelled := aligner.read_exact(ids, text)):
            self._detokenizing = text is None
            events = self.read_text(spelled, ids, 0)
            out += _joined(events) if self._release(controls, aligner, events) else events
        else:
            self._align(text, ids, controls, aligner, out)
        if delta.finish_reason is not None:
            self._end(Finish(delta.finish_reason, delta.stop), out)

    def _first_spaces(self, text: str | None, ids: Sequence[int], controls: Controls) -> int:
        """How many spaces the stream's first token loses. Text that came with it is left alone."""
        self._awaits_first_token = not (text or len(ids))
        if not len(ids) or (text or "").startswith(" "):
            return 0
        return added_spaces(controls.vocabulary, ids[0])

    def _align(
        self,
        text: str | None,
        ids: Sequence[int],
        controls: Controls,
        aligner: Aligner,
        out: Frame,
        dropped_spaces: int = 0,
    ) -> None:
        spans = self._spans
        pieces = aligner.read_ids(ids, spans.count)
        if ids:
            pieces[0] = pieces[0][dropped_spaces:]
            self._detokenizing = text is None
        if not controls.unspoken.keys().isdisjoint(ids):
            text = self._drop_unspoken(text, ids, pieces, controls)
        if text is None:
            text = "".join(pieces)
        text = self._restorer.restored(
            text, zip(pieces, map(controls.spellings.__contains__, ids), strict=True)
        )
        at, limit, starts = self._fed, self._fed + len(text), []
        for token, piece in zip(ids, pieces, strict=True):
            # An end token that was dropped from the text lies before whatever comes next.
            starts.append(min(at, limit) - (token in controls.unspoken))
            at += len(piece)
        spans.place(starts, self.lexer.offset)
        self._feed_judged(text, controls, aligner, out)

    def _feed_judged(self, text: str, controls: Controls, aligner: Aligner, out: Frame) -> None:
        """Feed text in which the aligner says which spellings are control tokens."""
        lexer, spans, offset = self.lexer, self._spans, self._fed
        self._fed += len(text)
        fed, first = 0, len(out)
        for spelling, end, position in aligner.read_text(text):
            if position is None:
                # Cut off from its last character, a look-alike can be part of no marker.
                lexer.feed(text[fed : end - 1], out)
                fed = end - 1
                if spelling in self._tags_in_any_spelling():
                    self._spells_reasoning = lexer.mode.channel != REASONING
                else:
                    lexer.feed("", out, BARRIER)
            else:
                spans.pins[offset + end - len(spelling)] = position
                spans.pins[offset + end] = position + 1
        lexer.feed(text[fed:], out)
        self._release(controls, aligner, out)
        if len(out) > first + 1:
            out[first:] = _joined(out[first:])

    def _drop_unspoken(
        self, text: str | None, ids: Sequence[int], pieces: list[str], controls: Controls
    ) -> str | None:
        """Take end tokens that look like prose out of `pieces`, and out of the text."""
        is_spelled = text is None or text == "".join(pieces)
        for i, token in enumerate(ids):
            if (spelling := controls.unspoken.get(token)) is not None:
                pieces[i] = pieces[i].removesuffix(spelling)
                self._unspoken_at = self._spans.count + i
                before, _, after = (text or "").rpartition(spelling)
                text = before + after
        return None if is_spelled else text

    def _release(self, controls: Controls, aligner: Aligner, out: Frame) -> bool:
        """Let go of held text that the ids show to begin no marker. Say if there was any."""
        held = self.lexer.held
        if not (held and aligner.is_ordinary(held) and controls.needs_token(self.lexer.mode, held)):
            return False
        if any(tag.startswith(held.lstrip()) for tag in self._tags_in_any_spelling()):
            return False
        self.lexer.feed("", out, BARRIER)
        return True

    def _tags_in_any_spelling(self) -> list[str]:
        """The control tokens that count here even if ordinary tokens spell them.

        A model whose prompt spelled the reasoning tags that way copies it. So an opener at the very
        start of a turn counts, and then its closer does.
        """
        lexer = self.lexer
        if lexer.mode.channel == REASONING:
            rules = lexer.mode.rules if self._spells_reasoning else ()
            return [t for r in rules if r.role == Role.REASONING_CLOSE for t in r.terminal.tokens]
        if self._spans.has_marker or not lexer.passage.is_blank():
            return []
        return lexer.table.reasoning_openers

    def _end(self, finish: Finish, out: Frame) -> None:
        lexer, spans, controls, aligner = self.lexer, self._spans, self._controls, self._aligner
        text_end = spans.count
        then = END if finish.reason in NATURAL_REASONS else CUT_OFF
        if self._constrained and finish.natural:
            then = BARRIER  # a grammar lets the model stop only after whole markers
        if controls is None or aligner is None:
            lexer.expect_no_more(finish.natural, out)
            lexer.feed("", out, then)
        else:
            if stripped_end := self._restorer.rest(finish.stop, controls.end_tokens):
                self._feed_judged(stripped_end, controls, aligner, out)
            lexer.expect_no_more(finish.natural, out)
            rest = aligner.undecoded() if self._detokenizing else ""
            lexer.feed(rest, out, BARRIER if aligner.is_ordinary(lexer.held) else then)
            unseen = aligner.unseen()
            # The stop token is usually in the ids alone, and belongs to no span.
            if spans.count - 1 in (self._unspoken_at, *unseen.values()):
                text_end -= 1
            if finish.stop is None and (stripped := sorted(unseen.keys() - controls.end_tokens)):
                message = "The text lacks control tokens that the ids have: keep special tokens."
                out.append(Diagnostic(Code.STRIPPED_TOKENS, message, " ".join(stripped)))
        if finish.natural and lexer.mode.unclosed:
            out.append(Diagnostic(Code.MISSING_MARKER, lexer.mode.unclosed))

        usage, found = self._usage, None
        if spans.count:
            found = spans.spans(lexer.mode.channel, text_end)
            counted = Usage(None, spans.count, sum(end - start for start, end in found.reasoning))
            usage = _merge(usage, counted)
        self._finish = Finish(finish.reason, finish.stop, usage, found)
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
