"""Deterministic automata for constrained text: its patterns and length, and excluded markers.

A grammar has no "and", so the constraints on one string are run side by side, and each combination
of their states that can occur becomes one state. An edge leads to a state's number, or to a string:
that means that the text is free from here on, and the string is the first character of a marker if
one has just been written, or else empty.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, Final, NamedTuple, TypeAlias

from unspool.grammars.patterns import (
    END,
    MATCHED,
    Chars,
    Pattern,
    Unenforceable,
    chars,
    holds,
    merged,
)

FREE: Final = ""
Target: TypeAlias = int | str


class State(NamedTuple):
    accepts: bool
    edges: dict[Target, Chars]


Automaton: TypeAlias = dict[int, State]
"""It starts in state 0, and can get from every state to an end."""

_Moves: TypeAlias = tuple[bool, Iterable[Chars], Callable[[int], Any]]
"""Whether a state accepts, the sets of characters that it tells apart, and where each leads."""


def constrained(
    patterns: Sequence[Pattern],
    unlike: Sequence[Pattern],
    least: int,
    most: int | None,
    allowed: Chars,
    spend: Callable[[int], None],
) -> Automaton:
    """`least` to `most` of the `allowed` characters, with all `patterns` and no `unlike`."""
    every, wanted = [*patterns, *unlike], len(patterns)

    def moves(state: tuple[int, tuple[frozenset[int], ...]]) -> _Moves:
        count, places = state

        def move(code: int) -> Any:
            if count == most or not holds(allowed, code):
                return None
            spend(sum(map(len, places)))
            after = tuple(p.step(place, code) for p, place in zip(every, places, strict=True))
            if not all(after[:wanted]):
                return None
            if most is not None or count + 1 < least:
                return count + 1, after
            settled = all(p == MATCHED for p in after[:wanted]) and not any(after[wanted:])
            return FREE if settled else (least, after)

        found = [p.accepts(place) for p, place in zip(every, places, strict=True)]
        tests = {p.nodes[n][0] for p, place in zip(every, places, strict=True) for n in place}
        accepts = count >= least and all(found[:wanted]) and not any(found[wanted:])
        return accepts, [allowed, *(test for test in tests if isinstance(test, tuple))], move

    return _explore((0, tuple(pattern.start for pattern in every)), moves, spend)


def guarded(
    text: Automaton,
    markers: Sequence[str],
    allowed: Chars,
    spend: Callable[[int], None],
    exact: bool = True,
    after: str = "",
) -> Automaton:
    """`text` without `markers`. Unless `exact`, it is free from where a marker might begin.

    With `after`, it is what may follow that character in free text, until no marker can come of it.
    A state is one of `text`, and the rest of each marker that has begun and could be finished.
    """
    free = State(True, {FREE: allowed})
    start = FREE if after else 0, frozenset(marker[1:] for marker in markers if marker[0] == after)

    def follow(place: Target | None, word: str) -> Target | None:
        for char in word:
            if not isinstance(place, int):
                break
            place = next((to for to, on in text[place].edges.items() if holds(on, ord(char))), None)
        return place

    def moves(state: tuple[Target, frozenset[str]]) -> _Moves:
        place, rests = state
        here, words = text[place] if isinstance(place, int) else free, [*rests, *markers]

        def move(code: int) -> Any:
            to = next((to for to, on in here.edges.items() if holds(on, code)), None)
            begun = [word[1:] for word in words if ord(word[0]) == code]
            if to is None or "" in begun:
                return None
            left = frozenset(rest for rest in begun if follow(to, rest) is not None)
            if not left:
                return to if to == FREE else (to, left)
            return chr(code) if not exact or (to == FREE and not rests) else (to, left)

        firsts = {word[0] for word in words}
        return here.accepts, [*here.edges.values(), *map(chars, firsts)], move

    return _explore(start, moves, spend)


def _explore(start: Any, moves: Callable[[Any], _Moves], spend: Callable[[int], None]) -> Automaton:
    numbers, queue = {start: 0}, [start]
    states: Automaton = {}
    sources: dict[Target, list[int]] = {}
    for number, state in enumerate(queue):
        accepts, sets, move = moves(state)
        cuts = sorted({0, END, *(end for ranges in sets for span in ranges for end in span)})
        spend(len(cuts))
        edges: dict[Target, list[tuple[int, int]]] = {}
        for span in pairwise(cuts):
            if (to := move(span[0])) is None:
                continue
            if not isinstance(to, str) and to not in numbers:
                numbers[to] = len(queue)
                queue.append(to)
            edges.setdefault(to if isinstance(to, str) else numbers[to], []).append(span)
        states[number] = State(accepts, {to: merged(ranges) for to, ranges in edges.items()})
        for to in edges:
            sources.setdefault(to, []).append(number)

    # A state that leads to no end would leave the model with no token to choose.
    todo: list[Target] = [to for to in sources if isinstance(to, str)]
    todo += [number for number, state in states.items() if state.accepts]
    live = set()
    while todo:
        if (to := todo.pop()) not in live:
            live.add(to)
            todo += sources.get(to, ())
    if 0 not in live:
        raise Unenforceable
    return {
        number: State(accepts, {to: on for to, on in edges.items() if to in live})
        for number, (accepts, edges) in states.items()
        if number in live
    }
