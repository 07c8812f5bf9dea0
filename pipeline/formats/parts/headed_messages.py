"""Channels for formats in which a turn is several messages, each under a heading.

    REASONING Need it. END NEXT CONTENT Done. END

A call is a message too, with a heading that the format's calls declare.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import regex

from unspool.events import Message, Role
from unspool.events.lexical import CONTENT, REASONING, STRAY
from unspool.formats.parts.markers import (
    MarkerLike,
    exactly,
    lacks_text,
    marker,
    terminal_of,
    text_of,
)
from unspool.formats.parts.sides import ENDED, Calls, Channels, Opening, calls_in, entries_of
from unspool.grammars import tags
from unspool.grammars.grammar_request import GrammarRequest
from unspool.requests.chat_request import Json
from unspool.stages.lexing.modes import Mode, Rule, slipping, spaced, start_mode
from unspool.stages.lexing.terminals import NOTHING, SPACE, Terminal, lookahead

_HEADING = "heading"
_UNKNOWN = "unknown_message"
_TWO_HEADERS = "A message had two headers."
_UNENDED = "The message before a call was never ended."


@dataclass(frozen=True, kw_only=True)
class Messages(Channels):
    reasoning: MarkerLike
    content: MarkerLike
    """The headings of those two kinds of message."""
    preamble: MarkerLike | None = None
    """The heading of content that comes before calls, if that has its own."""
    end: Sequence[MarkerLike]
    """What ends a message. Reasoning may quote markers, and ends only at the first of these."""
    next: MarkerLike
    """What begins each message but the first, which the prompt begins."""
    call_heading: str | None = None
    """Where each call has a message to itself: its heading, with `{name}` for the tool."""
    heading_starts: Sequence[str] = ()
    """How any heading begins. A message with one that is not known is stray text."""
    extra_heading: MarkerLike | None = None
    """A heading that the model writes before the real one, and that is dropped."""

    after_calls = _HEADING

    def _faults(self) -> Iterator[str]:
        headings = self.reasoning, self.content, self.preamble, self.extra_heading
        if not self.end or lacks_text(*headings, *self.end, self.next, *self.heading_starts):
            yield "a marker must not be empty"

    @cached_property
    def reasoning_markers(self) -> tuple[str, str]:
        return text_of(self.reasoning), text_of(self.end[0])

    def modes(self, calls: Calls | None, stops: Sequence[Terminal]) -> list[Mode]:
        onward = [Rule(terminal_of(spelling), to=_HEADING) for spelling in (*self.end, self.next)]
        answers = [Rule(terminal_of(s), to=CONTENT) for s in (self.content, self.preamble) if s]
        reasoning = Rule(terminal_of(self.reasoning), to=REASONING)
        headings = [*entries_of(calls), reasoning, *answers]
        in_text = _unspaced(answers)
        in_content = slipping(in_text, _TWO_HEADERS)
        in_text += slipping(_unspaced([reasoning]), _TWO_HEADERS)
        if self.call_heading is not None and calls is not None:
            head, _, tail = map(re.escape, self.call_heading.lstrip().partition("{name}"))
            call = f"{SPACE}(?:{'|'.join(r.terminal.any_spelling for r in calls.entries())})"
            heading = Terminal("", rf"{head}[\w.-]{{1,256}}+{tail}", "").followed_by(call)
            headings.append(Rule(heading))
            # In reasoning it is found from its first letter, so that no space is held back.
            early = replace(heading, starts=self.call_heading.lstrip()[:1])
            in_text.append(Rule(early, to=_HEADING, slip=_UNENDED))
            if last := self.call_heading.partition("{name}")[2]:
                ending = terminal_of(last).followed_by(call)
                in_text.append(Rule(ending, to=_HEADING, slip=_UNENDED))
        if self.extra_heading is not None:
            headings.append(Rule(terminal_of(self.extra_heading), slip=_TWO_HEADERS))
        ends = [Rule(stop, Role.END, ENDED) for stop in stops]
        any_heading = "|".join(map(re.escape, self.heading_starts)) or "(?!)"
        unknown = Rule(lookahead(any_heading), to=_UNKNOWN)
        bare = Rule(NOTHING, to=CONTENT, slip="A message had no header.")
        end_reasoning = Rule(terminal_of(self.end[0]), Role.REASONING_CLOSE, _HEADING)
        next_message = Rule(terminal_of(self.next).followed_by(any_heading), to=_HEADING)
        return [
            Mode(start_mode("turn"), STRAY, otherwise=Rule(NOTHING, to=_HEADING)),
            Mode(start_mode("reasoning"), REASONING, otherwise=Rule(NOTHING, to=REASONING)),
            Mode(start_mode("content"), CONTENT, otherwise=Rule(NOTHING, to=CONTENT)),
            Mode(_HEADING, STRAY, (*spaced([*onward, *headings, *ends]), unknown), bare),
            Mode(REASONING, REASONING, (end_reasoning, next_message, *in_text), verbatim=True),
            Mode(CONTENT, CONTENT, (*onward, *in_content)),
            Mode(_UNKNOWN, STRAY, tuple(onward)),
        ]

    def opening(self, prompt: str, tokens: frozenset[str]) -> Opening | None:
        found = self._last_marker.match(prompt)
        return None if found is None else cast(Opening, found.lastgroup)

    @cached_property
    def _last_marker(self) -> "regex.Pattern[str]":
        """Matches up to the last marker. Each group is named after what its markers leave open."""
        kinds = {
            "turn": (marker(self.next).text, self.end[0]),
            "reasoning": (self.reasoning,),
            "content": (self.content, self.preamble),
        }
        groups = (
            f"(?P<{opening}>{'|'.join(terminal_of(s).pattern for s in spellings if s)})"
            for opening, spellings in kinds.items()
        )
        return regex.compile("(?s:.*)(?:" + "|".join(groups) + ")")

    def write(self, message: Message, calls: Calls | None, opening: Opening) -> str:
        heading = self.preamble if message.tool_calls and self.preamble else self.content
        texts = (self.reasoning, message.reasoning), (heading, message.content)
        parts = [text_of(heading) + text + text_of(self.end[0]) for heading, text in texts if text]
        if self.call_heading is None or calls is None:
            parts.append(calls_in(message, calls))
        else:
            parts += (
                self.call_heading.replace("{name}", call.name)
                + calls.write([call])
                + text_of(self.end[0])
                for call in message.tool_calls
            )
        turn = text_of(self.next).join(filter(None, parts))
        if message.content or message.tool_calls:
            # The stop token is the end of the last message, or takes its place.
            ends = (end for end in map(text_of, self.end) if turn.endswith(end))
            return turn.removesuffix(next(ends, ""))
        return turn

    def grammar(self, request: GrammarRequest, calls: Calls | None) -> Json:
        end, begin = exactly(self.end[0]), exactly(self.next)
        # The stop token may take the place of the last message's end.
        answer = tags.sequence(request.answer, tags.optional(end))
        if request.opening == "content" and not request.must_call:
            return answer
        body = tags.sequence(exactly(self.content), answer)
        if calls is not None and request.may_call:
            heading = exactly(self.preamble or self.content)
            preamble = tags.optional(tags.sequence(heading, request.free_text, end, begin))
            section = tags.sequence(
                preamble if request.wants_text else None, self._calls_grammar(request, calls)
            )
            body = section if request.must_call else tags.any_of([body, section])
        if request.after_reasoning:
            return tags.sequence(tags.optional(begin), body)
        rest_of_message = tags.sequence(request.free_text, end, begin)
        if request.opening != "turn":
            return tags.sequence(rest_of_message, body)
        reasoning = tags.sequence(exactly(self.reasoning), rest_of_message)
        return tags.sequence(tags.optional(reasoning), body)

    def _calls_grammar(self, request: GrammarRequest, calls: Calls) -> Json:
        if self.call_heading is None:
            return calls.grammar(request)
        call = tags.any_of(
            tags.sequence(self.call_heading.replace("{name}", name), calls.grammar(only))
            for name, only in request.for_each_function()
        )
        end = exactly(self.end[0])
        if request.request.at_most_one_call:
            return tags.sequence(call, tags.optional(end))
        between = tags.optional(tags.sequence(end, tags.optional(exactly(self.next))))
        return {"type": "plus", "content": tags.sequence(call, between)}


def _unspaced(headings: Sequence[Rule]) -> list[Rule]:
    """To look in text for a heading that begins with a space would hold back every word."""
    return [rule for rule in headings if not rule.terminal.text[0].isspace()]
