"""Finds where a whole output started, for a caller who gave neither `thinking` nor `prompt`.

The start is chosen before parsing, from a trial scan or two, so the stages know nothing of it.

- A closing tag with no opening tag before it shows that the output began in reasoning.
- An output that ends by itself with no such tag, or that closes its answer, shows that it did not.
  Calls show nothing, since a model may begin them without closing its reasoning.
"""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any, Final

import regex

from unspool.events import Finish, Frame, Marker, Role, Text, TokenDelta
from unspool.events.lexical import CALL_CHANNELS, CONTENT, REASONING
from unspool.identity_cache import once_per_object
from unspool.runtime.logs import SilentLog
from unspool.runtime.push import Parser
from unspool.runtime.runner import Stage
from unspool.stages.lexing.modes import Table, start_mode
from unspool.stages.lexing.passage import Passage

_TURN, _IN_REASONING = start_mode("turn"), start_mode("reasoning")
_LINE: Final = 256
"""How far along a line the end of a code span or of a fence is looked for."""


def keywords_of(stage: Stage) -> dict[str, Any]:
    keywords: dict[str, Any] = {}
    while isinstance(stage, partial):
        keywords, stage = stage.keywords | keywords, stage.func
    return keywords


def start_shown(scanner: Stage, deltas: Sequence[TokenDelta]) -> str:
    """The mode in which `deltas` start: the scanner's own, unless they show another."""
    given = keywords_of(scanner)
    assumed: str = given["start"]
    if (closer := _closer_of(given["table"])) is None:
        return assumed
    if all(delta.text is not None for delta in deltas):
        # Most outputs start as assumed, and show that without a scan.
        text = "".join(delta.text or "" for delta in deltas)
        found = closer.search(text)
        if assumed == _TURN and found is None:
            return assumed
        if assumed != _TURN and found and not re.search("`|~~~", text[: found.start()]):
            return assumed

    as_turn = _scanned(scanner, _TURN, deltas)
    prose = _text_before_reasoning(as_turn)
    tags = _outside_code(prose, closer)
    if assumed == _TURN:
        is_shown = any(_follows_reasoning(prose, tag) for tag in tags)
        closes = is_shown and any(_leaves_reasoning(_scanned(scanner, _IN_REASONING, deltas)))
        return _IN_REASONING if closes else _TURN
    exits = _leaves_reasoning(_scanned(scanner, _IN_REASONING, deltas))
    if tags and any(marker.role == Role.REASONING_CLOSE for marker in exits):
        return assumed
    return _TURN if _is_an_answer(as_turn) else assumed


@once_per_object
def _closer_of(table: Table) -> "regex.Pattern[str] | None":
    if _IN_REASONING not in table.modes:
        return None
    rules = (rule for mode in table.modes.values() for rule in mode.rules)
    closers = {r.terminal for r in rules if r.role == Role.REASONING_CLOSE and r.terminal.text}
    # Where the same marker also ends an answer, as in Harmony, it shows nothing.
    others = {rule.terminal for rule in table.modes[CONTENT].rules if rule.role != Role.MISPLACED}
    patterns = sorted(f"(?:{terminal.pattern})" for terminal in closers - others)
    return regex.compile("|".join(patterns)) if patterns else None


def _scanned(scanner: Stage, start: str, deltas: Sequence[TokenDelta]) -> Frame:
    with Parser([partial(scanner, start=start)], SilentLog()) as parser:  # type: ignore[call-arg]
        return [event for delta in deltas for event in parser.feed(delta)] + parser.finish()


def _text_before_reasoning(events: Frame) -> str:
    """All up to the first opening tag, but for what is inside calls and has a meaning there."""
    pieces = []
    for event in events:
        if type(event) is Marker and event.next_channel == REASONING:
            break
        if type(event) is Text or type(event) is Marker:
            is_misplaced = type(event) is Marker and event.role == Role.MISPLACED
            if is_misplaced or event.channel not in CALL_CHANNELS:
                pieces.append(event.text)
    return "".join(pieces)


def _outside_code(prose: str, closer: "regex.Pattern[str]") -> "list[regex.Match[str]]":
    """The tags that no fence or code span encloses. Reasoning may end in one that is left open."""
    tags: list[regex.Match[str]] = []
    passage, read, code_end = Passage(), 0, 0
    for tag in closer.finditer(prose):
        start = tag.end() - len(tag.group().lstrip())
        if start < code_end:
            continue
        passage.unread.append(prose[read:start])
        read, (fence, span, *_) = start, passage.place_after("")
        if fence is not None:
            code_end = prose.find(fence.signs, start)
            line = prose[prose.rfind("\n", 0, code_end) : code_end + _LINE] + "\n"
            if code_end < 0 or not re.match(fence.closing_line, line):
                return [*tags, tag, *closer.finditer(prose, tag.end())]
        elif not (span and span in prose[start : start + _LINE].partition("\n")[0]):
            tags.append(tag)
    return tags


def _follows_reasoning(prose: str, tag: "regex.Match[str]") -> bool:
    """Whether the tag has text before it, and is not one that a sentence mentions."""
    start = tag.end() - len(tag.group().lstrip())
    before, after = prose[max(start - 2, 0) : start], prose[tag.end() : tag.end() + 1]
    is_quoted = before[-1:] + after in ('""', "''", "()")
    return not (is_quoted or re.fullmatch(r"[\w,:] ", before) or not prose[:start].strip())


def _leaves_reasoning(events: Frame) -> list[Marker]:
    markers = (event for event in events if type(event) is Marker and event.text)
    return [m for m in markers if m.channel == REASONING != m.next_channel and m.role != Role.END]


def _is_an_answer(as_turn: Frame) -> bool:
    """Whether an output with no reasoning tag is a regular turn, with an end that it chose."""
    has_text = is_closed = has_calls = False
    for event in as_turn:
        if type(event) is Text and event.channel == CONTENT and event.text.strip():
            if is_closed:  # so that marker stood between reasoning and the answer
                return False
            has_text = True
        elif type(event) is Marker:
            if event.role == Role.MISPLACED or event.next_channel == REASONING:
                return False
            has_calls = has_calls or event.role in (Role.CALL_OPEN, Role.SECTION_OPEN)
            is_tag = event.role == Role.FRAMING and event.text.strip() and not has_calls
            is_closed = is_closed or bool(has_text and is_tag and event.next_channel == CONTENT)
        elif type(event) is Finish:
            return is_closed or (event.natural and not has_calls)
    return False
