"""Channels for formats in which reasoning and content each stand in an element.

    [think]Need it.[/think][response]Checking.[/response] CALLS [end]

The prompt opens one of the two elements, so the output begins inside it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import regex

from unspool.events import Message, Role
from unspool.events.lexical import CONTENT, REASONING
from unspool.formats.parts.markers import MarkerLike, exactly, lacks_text, terminal_of, text_of
from unspool.formats.parts.sides import ENDED, Calls, Channels, Opening, calls_in, entries_of
from unspool.grammars import tags
from unspool.grammars.grammar_request import GrammarRequest
from unspool.requests.chat_request import Json
from unspool.stages.lexing.modes import Mode, Rule, slipping, spaced, start_mode
from unspool.stages.lexing.terminals import NOTHING, SPACE, Terminal

_BEFORE_CONTENT, _OUTSIDE = "before_content", "outside"


@dataclass(frozen=True, kw_only=True)
class Elements(Channels):
    reasoning: tuple[MarkerLike, MarkerLike]
    content: tuple[MarkerLike, MarkerLike]
    end: MarkerLike
    """Closes the turn, ahead of its stop token."""

    after_calls = _OUTSIDE

    def _faults(self) -> Iterator[str]:
        if lacks_text(*self.reasoning, *self.content, self.end):
            yield "a tag must not be empty"

    @cached_property
    def reasoning_markers(self) -> tuple[str, str]:
        return text_of(self.reasoning[0]), text_of(self.reasoning[1])

    def modes(self, calls: Calls | None, stops: Sequence[Terminal]) -> list[Mode]:
        exits = [*entries_of(calls), Rule(terminal_of(self.end), Role.END, ENDED)]
        think = Rule(terminal_of(self.reasoning[0]), to=REASONING)
        end_think = Rule(terminal_of(self.reasoning[1]), Role.REASONING_CLOSE, _BEFORE_CONTENT)
        respond = Rule(terminal_of(self.content[0]), to=CONTENT)
        end_response = Rule(terminal_of(self.content[1]), to=_OUTSIDE)
        unclosed = slipping(exits, "The response was never closed.")
        unopened = Rule(NOTHING, to=CONTENT, slip="The response element was never opened.")
        outside = [*exits, think, respond, *(Rule(stop, Role.END, ENDED) for stop in stops)]
        trailing_space = Rule(Terminal("", rf"\s{SPACE}\Z", ""))
        return [
            Mode(start_mode("reasoning"), REASONING, otherwise=Rule(NOTHING, to=REASONING)),
            Mode(start_mode("turn"), CONTENT, otherwise=Rule(NOTHING, to=CONTENT)),
            Mode(start_mode("content"), CONTENT, otherwise=Rule(NOTHING, to=CONTENT)),
            Mode(REASONING, REASONING, (end_think, respond, end_response, *exits)),
            Mode(_BEFORE_CONTENT, CONTENT, spaced([respond]), unopened),
            Mode(CONTENT, CONTENT, (end_response, think, *unclosed)),
            Mode(_OUTSIDE, CONTENT, (*spaced(outside), trailing_space), unopened),
        ]

    def opening(self, prompt: str, tokens: frozenset[str]) -> Opening | None:
        think = terminal_of(self.reasoning[0])
        tags_begin = tuple(t for t in tokens if not think.text.endswith(t) or t == think.text)
        at = max(map(prompt.rfind, tags_begin or [think.text]))
        if at < 0:
            return None
        return "reasoning" if regex.match(think.any_spelling, prompt[at:]) else "turn"

    def write(self, message: Message, calls: Calls | None, opening: Opening) -> str:
        head = message.reasoning + text_of(self.reasoning[1]) + text_of(self.content[0])
        if opening != "reasoning":
            head = text_of(self.reasoning[0]) + head if message.reasoning else ""
        rest = text_of(self.content[1]) + calls_in(message, calls) + text_of(self.end)
        return head + message.content + rest

    def grammar(self, request: GrammarRequest, calls: Calls | None) -> Json:
        closing = exactly(self.content[1])
        body = tags.sequence(request.answer, closing)
        if calls is not None and request.may_call:
            section = calls.grammar(request)
            if request.wants_text:
                body = tags.sequence(body, section if request.must_call else tags.optional(section))
            else:
                only_calls = tags.sequence(closing, section)
                body = only_calls if request.must_call else tags.any_of([body, only_calls])
        opening = None
        if request.in_reasoning:
            # Engines differ on whether this tag still belongs to the end of reasoning.
            opening = exactly(self.content[0])
            opening = tags.optional(opening) if request.after_reasoning else opening
        reasoning = request.reasoning(text_of(self.reasoning[1]))
        return tags.sequence(reasoning, opening, body, tags.optional(exactly(self.end)))
