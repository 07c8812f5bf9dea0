"""Says why text that spells a marker did not count as one.

The scanner has decided already. This only names what it went by, from the same `Passage`.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Final

from unspool.cli.explaining.trace import Note, Trace
from unspool.events import Role
from unspool.events.lexical import CONTENT, JSON, REASONING, STRING, VALUE
from unspool.stages.lexing.modes import Table
from unspool.stages.lexing.passage import Passage, Place
from unspool.stages.lexing.vocabulary import Vocabulary

_INSIDE: Final = {JSON: "a JSON string", STRING: "a string", VALUE: "a raw value"}
_LONGEST_SPAN: Final = 2048
_is_tag = re.compile(r"[<\[].*\w").match


def uncounted_markers(
    trace: Trace, table: Table, vocabulary: Vocabulary | None, ids: Sequence[int]
) -> Iterator[Note]:
    tags = filter(_is_tag, (mark.text.strip() for mark in table.marks))
    spellings = sorted({*table.tokens, *tags}, key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, spellings)) or "(?!)")
    ordinary = set() if vocabulary is None else _look_alikes(trace.text, vocabulary, ids)
    for piece in trace.pieces:
        passage, read = Passage(), 0
        for found in () if piece.role else pattern.finditer(piece.text):
            start, end = piece.start + found.start(), piece.start + found.end()
            if start in ordinary:
                why = "ordinary tokens spell it, not the control token"
            elif piece.channel in _INSIDE:
                why = f"it is inside {_INSIDE[piece.channel]}"
            elif piece.channel in (CONTENT, REASONING):
                passage.unread.append(piece.text[read : found.start()])
                read, after = found.start(), piece.text[found.end() : found.end() + _LONGEST_SPAN]
                why = _in_prose(found[0], passage.place_after(""), after, piece.channel, table)
            else:
                why = f"it has no meaning in {piece.channel}"
            yield Note(start, end, f"not a marker: {why}", "blue")


def _in_prose(spelling: str, place: Place, after: str, channel: str, table: Table) -> str:
    if place.span and place.span in after.partition("\n\n")[0]:
        return "it is in a code span"
    if place.fence:
        return "it is in a code fence"
    if place.indented:
        return "it is in an indented block or a block quote"
    if place.mid_sentence:
        return "it is in mid-sentence"
    if channel == REASONING and not _is_reasoning_tag(spelling, table):
        return "it is part of a draft in reasoning"
    return "the text around it only mentions it"


def _is_reasoning_tag(spelling: str, table: Table) -> bool:
    rules = table.modes[REASONING].rules if REASONING in table.modes else ()
    closers = (rule.terminal.text for rule in rules if rule.role == Role.REASONING_CLOSE)
    return any(spelling in tag for tag in (*closers, *table.reasoning_openers))


def _look_alikes(text: str, vocabulary: Vocabulary, ids: Sequence[int]) -> set[int]:
    """Where ordinary tokens spell a control token in `text`.

    Ids may be missing, so offsets do not carry over. The nth spelling in both is the same one.
    """
    controls = {id: spelling for spelling, id in vocabulary.controls.items()}
    pattern = re.compile("|".join(map(re.escape, vocabulary.controls)) or "(?!)")
    are_ordinary: dict[str, deque[bool]] = defaultdict(deque)
    for is_control, run in groupby(ids, controls.__contains__):
        if is_control:
            spellings = [controls[id] for id in run]
        else:
            spelled = b"".join(map(vocabulary.piece, run))
            spellings = pattern.findall(spelled.decode(errors="replace"))
        for spelling in spellings:
            are_ordinary[spelling].append(not is_control)
    found = pattern.finditer(text)
    return {one.start() for one in found if (queue := are_ordinary[one[0]]) and queue.popleft()}
