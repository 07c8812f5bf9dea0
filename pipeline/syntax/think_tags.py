"""Channels for formats that wrap reasoning in a pair of tags and leave content bare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from unspool.events import Message, Role, UsageError
from unspool.events.lexical import CALL_CHANNELS, CONTENT, REASONING, STRAY
from unspool.stages.lexing.modes import Mode, Rule, slipping
from unspool.stages.lexing.terminals import NOTHING, Mark, marker
from unspool.syntax.sides import Calls, Channels, Opening, Spelling, start_mode


@dataclass(frozen=True)
class ThinkTags(Channels):
    tags: tuple[Mark, Mark] | None = None
    calls_end_reasoning: bool = True
    may_reopen_at_start: bool = False
    extra: Mapping[str, tuple[Mark, Mark]] = field(default_factory=dict)
    lead: str = ""

    def modes(self, calls: Calls, stops: Sequence[Mark]) -> list[Mode]:
        content = calls.entries()
        first = calls.first_entries()
        if self.lead:
            first.append(Rule(marker(self.lead, token=False), to=CONTENT))
        modes = [Mode(start_mode("turn"), CONTENT, tuple(first), Rule(NOTHING, to=CONTENT))]
        if self.tags is not None:
            opening, closing = self.tags
            content.append(Rule(opening, to=REASONING))
            repeated = (Rule(opening, to=REASONING),) if self.may_reopen_at_start else ()
            exits = [Rule(closing, Role.REASONING_CLOSE, CONTENT)]
            if self.calls_end_reasoning:
                exits += calls.entries()
            modes += [
                Mode(start_mode("reasoning"), REASONING, repeated, Rule(NOTHING, to=REASONING)),
                Mode(REASONING, REASONING, tuple(exits), verbatim=not self.calls_end_reasoning),
            ]
        for name, (opening, closing) in self.extra.items():
            content.append(Rule(opening, to=f"channel.{name}"))
            unclosed = f"The channel {name} was never closed."
            rules = (Rule(closing, to=CONTENT), *slipping(calls.entries(), unclosed))
            modes.append(Mode(f"channel.{name}", name, rules, unclosed=unclosed))
        return [*modes, Mode(CONTENT, CONTENT, tuple(content))]

    def opening(self, prompt: str, tokens: frozenset[str]) -> Opening | None:
        if self.tags is None:
            return "turn"
        # Only the last marker counts: earlier turns may mention an opening tag and never close it.
        opening, closing = (tag.tokens[0] if tag.tokens else tag.text.strip() for tag in self.tags)
        at = prompt.rfind(opening)
        since = prompt[at + len(opening) :] if at >= 0 else prompt
        if since and any(token in since for token in (closing, *tokens)):
            return "turn"
        return "reasoning" if at >= 0 else None

    def write(self, message: Message, calls: str, opening: Opening) -> str:
        text = "" if opening == "reasoning" else self.lead
        if self.tags is not None and (message.reasoning or opening == "reasoning"):
            begin = "" if opening == "reasoning" else self.tags[0].text
            text += begin + message.reasoning + self.tags[1].text
        for name, body in message.channels.items():
            text += self.extra[name][0].text + body + self.extra[name][1].text
        return text + message.content + calls


def think_tags(
    opening: Spelling | None = "<think>",
    closing: Spelling = "</think>",
    *,
    calls_end_reasoning: bool = True,
    may_reopen_at_start: bool = False,
    extra: Mapping[str, tuple[Spelling, Spelling]] | None = None,
    lead: str = "",
) -> Channels:
    """Reasoning between two tags; with `opening=None`, a format that has none.

    Without `calls_end_reasoning`, every marker but the closing tag is text inside reasoning.
    With `may_reopen_at_start`, repeating the tag that the prompt opened is no slip.
    `extra` names more channels and their tags; their text becomes `ChannelDelta`s.
    `lead` is framing with which the template begins every turn.
    """
    channels = {name: (marker(a), marker(b)) for name, (a, b) in (extra or {}).items()}
    if taken := channels.keys() & {REASONING, CONTENT, STRAY, *CALL_CHANNELS}:
        raise UsageError(f"an extra channel cannot be named {min(taken)!r}")
    tags = None if opening is None else (marker(opening), marker(closing))
    return ThinkTags(tags, calls_end_reasoning, may_reopen_at_start, channels, lead)
