"""Channels for formats that wrap reasoning in a pair of tags and leave content bare."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Final

from unspool.events import Message, Role
from unspool.events.lexical import CALL_CHANNELS, CONTENT, REASONING, STRAY
from unspool.formats.parts.markers import (
    MarkerLike,
    lacks_text,
    loosely,
    marker,
    optional_framing,
    terminal_of,
    text_of,
)
from unspool.formats.parts.sides import Calls, Channels, Opening, calls_in, entries_of
from unspool.grammars import tags
from unspool.grammars.grammar_request import GrammarRequest, text_beginning_safely
from unspool.requests.chat_request import Json
from unspool.stages.lexing.modes import Mode, Rule, slipping, start_mode
from unspool.stages.lexing.terminals import NOTHING, SPACE, Terminal, lookahead

_ANSWER: Final = "before_answer"
_OPENED: Final = "before_reasoning"


@dataclass(frozen=True)
class ThinkTags(Channels):
    """`think_tags` makes one, and describes its fields."""

    tags: tuple[MarkerLike, MarkerLike] | None = None
    calls_end_reasoning: bool = True
    may_reopen_at_start: bool = False
    extra: Mapping[str, tuple[MarkerLike, MarkerLike]] = field(default_factory=dict)
    lead: str = ""
    trail: str = ""
    answer: tuple[MarkerLike, MarkerLike | None] | None = None
    may_close_at_start: bool = False
    calls_in_reasoning: bool = False

    def _faults(self) -> Iterator[str]:
        if taken := self.extra.keys() & {REASONING, CONTENT, STRAY, *CALL_CHANNELS}:
            yield f"an extra channel cannot be named {min(taken)!r}"
        if any(
            lacks_text(*pair) for pair in (self.tags or (), self.answer or (), *self.extra.values())
        ):
            yield "a tag must not be empty"

    @cached_property
    def reasoning_markers(self) -> tuple[str, str] | None:
        return self.tags and (marker(self.tags[0]).text, marker(self.tags[1]).text)

    def modes(self, calls: Calls | None, stops: Sequence[Terminal]) -> list[Mode]:
        content = entries_of(calls)
        turn_ends = [*(stop.pattern for stop in stops), r"\Z"]
        # Some rules count only where the answer begins.
        unmarked = calls.first_entries() if calls else []
        if self.answer is not None:
            # A marker that is plain text could be the answer's own, except at either end.
            begin = terminal_of(self.answer[0])
            if begin.tokens:
                content.append(Rule(begin))
            else:
                unmarked.append(Rule(_only_at_the_start(self.answer[0]), to=CONTENT))
            if self.answer[1] is not None:
                end = terminal_of(self.answer[1])
                ahead = "|".join([*turn_ends, *(r.terminal.pattern for r in entries_of(calls))])
                content.append(Rule(end if end.tokens else end.followed_by(f"{SPACE}(?:{ahead})")))
        if self.trail:
            trail = terminal_of(marker(self.trail, token=False))
            content.append(Rule(trail.followed_by("|".join(turn_ends))))
        first = list(unmarked)
        lead = [_only_at_the_start(marker(self.lead, token=False))] if self.lead else []
        closed_twice = [Rule(terminal_of(self.tags[1]), Role.MISPLACED)] if self.tags else []
        modes = [Mode(_ANSWER, CONTENT, (*unmarked, *closed_twice), Rule(NOTHING, to=CONTENT))]
        if self.tags is not None:
            opening, closing = map(terminal_of, self.tags)
            doubled = Rule(opening, Role.MISPLACED)
            content.append(Rule(opening, to=REASONING if self.calls_end_reasoning else _OPENED))
            skipped = [opening, *lead] if self.may_reopen_at_start else lead
            repeated = tuple(Rule(terminal, to=REASONING) for terminal in skipped)
            exits = [Rule(closing, Role.REASONING_CLOSE, _ANSWER if unmarked else CONTENT)]
            if self.calls_in_reasoning:
                for entry in (rule.terminal for rule in entries_of(calls) if rule.slip is None):
                    place = lookahead(entry.pattern, starts=entry.starts)
                    exits.append(Rule(place, Role.REASONING_CLOSE, CONTENT))
            if self.calls_end_reasoning:
                exits += [*entries_of(calls), doubled]
            else:
                repeated += (doubled,)
                modes.append(Mode(_OPENED, REASONING, (doubled,), Rule(NOTHING, to=REASONING)))
            if self.may_close_at_start:
                first.append(Rule(closing, to=_ANSWER))
            modes += [
                Mode(start_mode("reasoning"), REASONING, repeated, Rule(NOTHING, to=REASONING)),
                Mode(REASONING, REASONING, tuple(exits), verbatim=not self.calls_end_reasoning),
            ]
        first += (Rule(terminal, to=_ANSWER) for terminal in lead)
        modes.append(Mode(start_mode("turn"), CONTENT, tuple(first), Rule(NOTHING, to=CONTENT)))
        modes.append(Mode(start_mode("content"), CONTENT, otherwise=Rule(NOTHING, to=CONTENT)))
        for name, pair in self.extra.items():
            opening, closing = map(terminal_of, pair)
            content.append(Rule(opening, to=f"channel.{name}"))
            unclosed = f"The channel {name} was never closed."
            rules = (Rule(closing, to=CONTENT), *slipping(entries_of(calls), unclosed))
            modes.append(Mode(f"channel.{name}", name, rules, unclosed=unclosed))
        return [*modes, Mode(CONTENT, CONTENT, tuple(content))]

    def opening(self, prompt: str, tokens: frozenset[str]) -> Opening | None:
        if self.reasoning_markers is None:
            return "turn"
        # Only the last marker counts: earlier turns may mention an opening tag and never close it.
        opening, closing = self.reasoning_markers
        at = prompt.rfind(opening)
        since = prompt[at + len(opening) :] if at >= 0 else prompt
        if since and any(token in since for token in (closing, *tokens)):
            return "turn"
        return "reasoning" if at >= 0 else None

    def write(self, message: Message, calls: Calls | None, opening: Opening) -> str:
        text = self.lead
        if self.tags is not None and (message.reasoning or opening == "reasoning"):
            begin = "" if opening == "reasoning" else text_of(self.tags[0])
            text += begin + message.reasoning + text_of(self.tags[1])
        for name, body in message.channels.items():
            text += text_of(self.extra[name][0]) + body + text_of(self.extra[name][1])
        begin, end = map(text_of, self.answer if self.answer and message.content else ("", ""))
        return text + begin + message.content + end + calls_in(message, calls) + self.trail

    def grammar(self, request: GrammarRequest, calls: Calls | None) -> Json:
        if request.opening == "content":
            return self._rest_of_answer(request, calls)
        extra = (tags.optional(_channel(request, *pair)) for pair in self.extra.values())
        answer = request.answer
        if calls is not None and request.wants_text:
            answer = text_beginning_safely(request.markers, calls.beginnings())
        if self.answer is not None:
            begin, end = (tags.optional(loosely(spelling)) for spelling in self.answer)
            answer = tags.sequence(begin, answer, end)
        if calls is None or not request.may_call:
            body = answer
        else:
            body = request.bare_turn(calls.grammar(request), answer)
            if any(rule.slip is None for rule in calls.first_entries()) and not self.extra:
                unmarked = calls.grammar(request, first=True)
                body = unmarked if request.must_call else tags.any_of([body, unmarked])
        return tags.sequence(
            self._reasoning_grammar(request), *extra, body, optional_framing(self.trail)
        )

    def _rest_of_answer(self, request: GrammarRequest, calls: Calls | None) -> Json:
        end = tags.optional(loosely(self.answer[1])) if self.answer and self.answer[1] else None
        section = calls.grammar(request) if calls and calls.entries() and request.may_call else None
        if section is not None and not request.must_call:
            section = tags.optional(section)
        return tags.sequence(request.answer, end, section, optional_framing(self.trail))

    def _reasoning_grammar(self, request: GrammarRequest) -> Json | None:
        lead = None if request.in_reasoning else optional_framing(self.lead)
        if self.tags is None:
            return lead
        opening, closing = self.tags
        if request.after_reasoning:
            return tags.sequence(lead, optional_framing(marker(closing).after))
        if request.in_reasoning:
            repeated = tags.optional(loosely(opening)) if self.may_reopen_at_start else None
            return tags.sequence(repeated, _channel(request, None, closing))
        if request.opens_reasoning or self.may_close_at_start:
            own = _channel(request, opening, closing)
            own = tags.any_of([own, loosely(closing)]) if self.may_close_at_start else own
            return tags.sequence(lead, tags.optional(own))
        return lead


def _only_at_the_start(spelling: MarkerLike) -> Terminal:
    """Anywhere else it is text, so a grammar need not keep it out."""
    return replace(terminal_of(spelling), telltales=())


def _channel(request: GrammarRequest, opening: MarkerLike | None, closing: MarkerLike) -> Json:
    # Framing beside free text needs no place of its own.
    begin = loosely(marker(opening).replace(after="")) if opening else None
    return tags.sequence(begin, request.free_text, loosely(marker(closing).replace(before="")))


def think_tags(
    opening: MarkerLike | None = "<think>",
    closing: MarkerLike = "</think>",
    *,
    calls_end_reasoning: bool = True,
    may_reopen_at_start: bool = False,
    extra: Mapping[str, tuple[MarkerLike, MarkerLike]] | None = None,
    lead: str = "",
    trail: str = "",
    answer: tuple[MarkerLike, MarkerLike | None] | None = None,
    may_close_at_start: bool = False,
    calls_in_reasoning: bool = False,
) -> ThinkTags:
    """Reasoning between two tags; with `opening=None`, a format that has none.

    Without `calls_end_reasoning`, every marker but the closing tag is text inside reasoning.
    With `may_reopen_at_start`, repeating the tag that the prompt opened is no slip.
    `extra` names more channels and their tags; their text becomes `ChannelDelta`s.
    `lead` and `trail` are framing with which the template begins and ends a turn.
    `answer` is a pair of markers around the content.
    With `may_close_at_start`, a model that skips reasoning begins with just the closing tag.
    With `calls_in_reasoning`, it is no slip to begin calls without the closing tag.
    """
    pair = None if opening is None else (opening, closing)
    return ThinkTags(
        pair,
        calls_end_reasoning,
        may_reopen_at_start,
        extra or {},
        lead,
        trail,
        answer,
        may_close_at_start,
        calls_in_reasoning,
    )
