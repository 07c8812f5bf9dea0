"""Feed the text of each step to the lexer, and tell the span tracker where its tokens begin.

With no tokenizer, a `TextFeeder` does just that. With one, the ids say more about the text, and a
`TokenFeeder` first makes the two agree:

    no text came with the ids           it spells the text from them
    control tokens were stripped        the `Restorer` puts them back
    ordinary tokens spell a marker      the `Aligner` notices, and the lexer gets a barrier there
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from unspool.events import Code, Diagnostic, Finish, Frame, Role, Text, UsageError
from unspool.events.lexical import REASONING
from unspool.events.stream import NATURAL_REASONS
from unspool.stages.lexing.aligner import Aligner
from unspool.stages.lexing.lexer import BARRIER, CUT_OFF, END, Lexer
from unspool.stages.lexing.modes import Table
from unspool.stages.lexing.quotations import QuotingLexer
from unspool.stages.lexing.restorer import Restorer
from unspool.stages.lexing.span_tracker import KEPT_STEPS, SpanTracker
from unspool.stages.lexing.vocabulary import Controls, added_spaces
from unspool.stages.limits import Limits


class TextFeeder:
    """Takes the text at its word. Ids, if there are any, are only counted."""

    def __init__(
        self, table: Table, start: str, limits: Limits, constrained: bool, spans: SpanTracker
    ) -> None:
        self.spans, self._constrained = spans, constrained
        # A grammar keeps markers out of text, so under one they always count.
        self.lexer = (
            Lexer(table, start, limits.nesting, spans)
            if constrained
            else QuotingLexer(table, start, limits, spans)
        )
        self._fed = 0  # the lexer's offset at the end of the text that it has been given

    @property
    def is_level(self) -> bool:
        """Whether text and ids agree so far, so that `feed_plain` may take the next step."""
        return True

    def skip(self, tokens: int) -> None:
        """Count tokens whose text was so plain that the lexer never saw it."""
        self.spans.count += tokens
        # Offsets need only be in order. One character for all that text keeps markers apart.
        self.lexer.offset += 1
        self._fed += 1

    def feed_plain(self, text: str, ids: Sequence[int]) -> Frame:
        """The events of a step whose ids have nothing to add to its text."""
        spans, start = self.spans, self._fed
        self._fed += len(text)
        if len(spans.steps) > KEPT_STEPS:
            spans.forget(self.lexer.offset)
        spans.count += len(ids)
        spans.steps.append((start, self._fed, tuple(ids)))
        out: Frame = []
        self.lexer.feed(text, out)
        return out

    def feed(self, text: str | None, ids: Sequence[int], out: Frame) -> None:
        """Add the events of any step to `out`."""
        if text is None and ids:
            raise UsageError("a delta with token ids and no text needs tokenizer=")
        if text:
            out += self.feed_plain(text, ids)
        else:
            self.spans.place([self._fed - 1] * len(ids), self.lexer.offset)

    def end(self, finish: Finish, out: Frame) -> int:
        """Add the events of what the lexer still holds. Return the position where text ends."""
        self.lexer.expect_no_more(finish.natural, out)
        self.lexer.feed("", out, self._what_follows(finish))
        return self.spans.count

    def _what_follows(self, finish: Finish) -> int:
        if self._constrained and finish.natural:
            return BARRIER  # a grammar lets the model stop only after whole markers
        return END if finish.reason in NATURAL_REASONS else CUT_OFF


class TokenFeeder(TextFeeder):
    """Reads the ids beside the text."""

    def __init__(
        self, table: Table, start: str, limits: Limits, constrained: bool, controls: Controls
    ) -> None:
        super().__init__(table, start, limits, constrained, SpanTracker(controls.pieces))
        self._controls, self._aligner, self._restorer = controls, Aligner(controls), Restorer()
        self._awaits_first_token = True
        self._spells_text = False  # the latest ids came with no text
        self._spells_reasoning = False  # the turn opened its reasoning with ordinary tokens
        self._unspoken_at: int | None = None  # the latest end token that looks like prose

    @property
    def is_level(self) -> bool:
        return not (self._awaits_first_token or self._restorer.expected) and self._aligner.idle

    def feed(self, text: str | None, ids: Sequence[int], out: Frame) -> None:
        spaces = self._spaces_to_drop(text, ids) if self._awaits_first_token else 0
        spelled = None if spaces or self._restorer.expected else self._aligner.read_exact(ids, text)
        if ids:
            self._spells_text = text is None
        if spelled is None:
            self._feed_judged(self._text_of(text, ids, spaces), out)
        else:
            events = self.feed_plain(spelled, ids)
            out += _joined(events) if self._release(events) else events

    def end(self, finish: Finish, out: Frame) -> int:
        lexer, aligner, end_tokens = self.lexer, self._aligner, self._controls.end_tokens
        if stripped_end := self._restorer.rest(finish.stop, end_tokens):
            self._feed_judged(stripped_end, out)
        lexer.expect_no_more(finish.natural, out)
        then = BARRIER if aligner.is_ordinary(lexer.held) else self._what_follows(finish)
        lexer.feed(aligner.undecoded() if self._spells_text else "", out, then)

        unseen = aligner.unseen()
        if finish.stop is None and (stripped := sorted(unseen.keys() - end_tokens)):
            message = "The text lacks control tokens that the ids have: keep special tokens."
            out.append(Diagnostic(Code.STRIPPED_TOKENS, message, " ".join(stripped)))
        # The token that ends the turn is usually in the ids alone, and belongs to no span.
        last = self.spans.count - 1
        return last if last in (self._unspoken_at, *unseen.values()) else last + 1

    def _spaces_to_drop(self, text: str | None, ids: Sequence[int]) -> int:
        """How many spaces the stream's first token loses. Text that came with it is left alone."""
        self._awaits_first_token = not (text or len(ids))
        if not len(ids) or (text or "").startswith(" "):
            return 0
        return added_spaces(self._controls.vocabulary, ids[0])

    def _text_of(self, text: str | None, ids: Sequence[int], dropped_spaces: int) -> str:
        """The text to read for a step. Its ids go to the aligner and to the span tracker."""
        controls = self._controls
        pieces = self._aligner.read_ids(ids, self.spans.count)
        if dropped_spaces:
            pieces[0] = pieces[0][dropped_spaces:]
        if not controls.unspoken.keys().isdisjoint(ids):
            text = self._drop_unspoken(text, ids, pieces)
        are_controls = map(controls.spellings.__contains__, ids)
        text = self._restorer.restored(
            "".join(pieces) if text is None else text, zip(pieces, are_controls, strict=True)
        )
        at, limit, starts = self._fed, self._fed + len(text), []
        for token, piece in zip(ids, pieces, strict=True):
            # An end token that was dropped from the text lies before whatever comes next.
            starts.append(min(at, limit) - (token in controls.unspoken))
            at += len(piece)
        self.spans.place(starts, self.lexer.offset)
        return text

    def _drop_unspoken(self, text: str | None, ids: Sequence[int], pieces: list[str]) -> str | None:
        """Take end tokens that look like prose out of `pieces`, and out of the text."""
        is_spelled = text is None or text == "".join(pieces)
        for i, token in enumerate(ids):
            if (spelling := self._controls.unspoken.get(token)) is not None:
                pieces[i] = pieces[i].removesuffix(spelling)
                self._unspoken_at = self.spans.count + i
                before, _, after = (text or "").rpartition(spelling)
                text = before + after
        return None if is_spelled else text

    def _feed_judged(self, text: str, out: Frame) -> None:
        """Feed text in which the aligner says which spellings are real control tokens."""
        lexer, pins, offset = self.lexer, self.spans.pins, self._fed
        self._fed += len(text)
        done, first_event = 0, len(out)
        for spelling, end, position in self._aligner.read_text(text):
            if position is not None:
                pins[offset + end - len(spelling)], pins[offset + end] = position, position + 1
                continue
            # A look-alike. Cut off from its last character, it can be part of no marker.
            lexer.feed(text[done : end - 1], out)
            done = end - 1
            if spelling in self._tags_in_any_spelling():
                self._spells_reasoning = lexer.mode.channel != REASONING
            else:
                lexer.feed("", out, BARRIER)
        lexer.feed(text[done:], out)
        self._release(out)
        if len(out) > first_event + 1:
            out[first_event:] = _joined(out[first_event:])

    def _release(self, out: Frame) -> bool:
        """Let go of held text that the ids show to begin no marker. Say if there was any."""
        lexer, held = self.lexer, self.lexer.held
        is_text = (
            held
            and self._aligner.is_ordinary(held)
            and self._controls.needs_token(lexer.mode, held)
            and not any(tag.startswith(held.lstrip()) for tag in self._tags_in_any_spelling())
        )
        if is_text:
            lexer.feed("", out, BARRIER)
        return bool(is_text)

    def _tags_in_any_spelling(self) -> list[str]:
        """The control tokens that count here even if ordinary tokens spell them.

        A model whose prompt spelled the reasoning tags that way copies it. So an opener at the very
        start of a turn counts, and then its closer does.
        """
        lexer = self.lexer
        if lexer.mode.channel == REASONING:
            rules = lexer.mode.rules if self._spells_reasoning else ()
            return [t for r in rules if r.role == Role.REASONING_CLOSE for t in r.terminal.tokens]
        if self.spans.has_marker or not lexer.passage.is_blank():
            return []
        return lexer.table.reasoning_openers


def _joined(events: Frame) -> Frame:
    """Undo the cuts that barriers leave in text."""
    joined: Frame = []
    for channel, group in groupby(events, lambda event: type(event) is Text and event.channel):
        run: list[Any] = list(group)
        joined += [Text("".join(text.text for text in run), channel)] if channel else run
    return joined
