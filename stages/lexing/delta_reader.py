"""Reads whole deltas: what comes beside their text and ids, and how the turn ends."""

from msgspec.structs import replace

from unspool.events import Code, Diagnostic, Finish, Frame, Logprobs, TokenDelta, Usage, UsageError
from unspool.stages.lexing.delta_types import well_typed
from unspool.stages.lexing.feeders import TextFeeder


class DeltaReader:
    """Hands text and ids to a feeder, keeps the usage, and makes the `Finish`."""

    def __init__(self, feeder: TextFeeder) -> None:
        self._feeder = feeder
        self._usage: Usage | None = None
        self.finish: Finish | None = None
        """Set once the turn has ended."""

    def read(self, frame: Frame) -> Frame:
        """The scanner's events for any frame."""
        out: Frame = []
        for event in frame:
            if type(event) is not TokenDelta:
                out.append(event)
                continue
            delta = well_typed(event)
            if delta.logprobs is not None or delta.usage is not None:
                out += self.extras(delta)
            if self.finish is None:
                self._feeder.feed(delta.text, delta.token_ids, out)
                if delta.finish_reason is not None:
                    self._end(Finish(delta.finish_reason, delta.stop), out)
            elif delta.text or delta.token_ids:
                raise UsageError("a delta brought more output after the one with a finish_reason")
        return out

    def extras(self, delta: TokenDelta) -> Frame:
        """The events for a delta's logprobs and usage. Usage waits for `Finish`, if that is due."""
        if self.finish is not None:
            return [_merge(delta.usage, self.finish.usage or Usage())] if delta.usage else []
        self._usage = delta.usage or self._usage
        return [] if delta.logprobs is None else [Logprobs(delta.logprobs)]

    def _end(self, finish: Finish, out: Frame) -> None:
        text_end = self._feeder.end(finish, out)
        mode, tracker = self._feeder.lexer.mode, self._feeder.spans
        if finish.natural and mode.unclosed:
            out.append(Diagnostic(Code.MISSING_MARKER, mode.unclosed))
        usage, spans = self._usage, None
        if tracker.count:  # the stream had token ids
            spans = tracker.spans(mode.channel, text_end)
            reasoning_tokens = sum(end - start for start, end in spans.reasoning)
            usage = _merge(usage, Usage(None, tracker.count, reasoning_tokens))
        self.finish = Finish(finish.reason, finish.stop, usage, spans)
        out.append(self.finish)


def _merge(reported: Usage | None, counted: Usage) -> Usage:
    """The engine's counts, and ours where it gave none."""
    if reported is None:
        return counted
    gaps = (name for name in Usage.__struct_fields__ if getattr(reported, name) is None)
    return replace(reported, **{name: getattr(counted, name) for name in gaps})
