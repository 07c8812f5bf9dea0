"""Deterministic automata for constrained text: its patterns and length, and excluded markers.

A grammar has no "and", so the constraints on one string are run side by side, and each combination
of their states that can occur becomes one state. An edge leads to a state's number, or to a string:
that means that the text is free from here on, and the string is the first character of a marker if
one has just been written, or else empty.

Each pattern is first a nondeterministic automaton over characters.
Python's own parser reads the pattern. What an automaton cannot do errs on the loose side:
lookarounds and word boundaries are passed over, and for the rest `Unenforceable` is raised.
"""

import re
import warnings
from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import pairwise
from re import _parser  # type: ignore[attr-defined]
from typing import Any, Final, NamedTuple, TypeAlias

Chars: TypeAlias = tuple[tuple[int, int], ...]
"""A set of characters: sorted ranges of code points, each with its end left out."""

END: Final = 0x110000
EVERY: Final[Chars] = ((0, END),)
MATCHED: Final = frozenset({0})
"""The state of a pattern that has been found, whatever follows."""


class Unenforceable(Exception):
    """A constraint is beyond a grammar, or would make it too slow to compile."""


def merged(ranges: Iterable[tuple[int, int]]) -> Chars:
    result: list[tuple[int, int]] = []
    for start, stop in sorted(ranges):
        if result and start <= result[-1][1]:
            start, stop = result[-1][0], max(result.pop()[1], stop)
        result.append((start, stop))
    return tuple(result)


def chars(text: Iterable[str]) -> Chars:
    return merged((ord(char), ord(char) + 1) for char in text)


def complement(ranges: Chars) -> Chars:
    ends = [0, *(end for span in ranges for end in span), END]
    return tuple((a, b) for a, b in zip(ends[::2], ends[1::2], strict=True) if a < b)


def without(ranges: Chars, others: Chars) -> Chars:
    return complement(merged(complement(ranges) + others))


def holds(ranges: Chars, code: int) -> bool:
    after = bisect(ranges, (code, END))
    return after > 0 and code < ranges[after - 1][1]


def spans(ends: str) -> Chars:
    """The ranges from each character of `ends` up to the next: "azAZ"."""
    return merged((ord(a), ord(b) + 1) for a, b in zip(ends[::2], ends[1::2], strict=True))


# In JavaScript \w is ASCII, and in Python and Rust it is every letter. These are the most used.
_WORD: Final = spans(
    "09AZ__az\xc0\xd6\xd8\xf6\xf8\u02c1\u038e\u03a1\u03a3\u03f5\u0400\u0481\u05d0\u05ea"
    "\u0620\u064a\u3041\u3096\u30a1\u30fa\u30fc\u30ff\u4e00\u9fff\uac00\ud7a3"
)
_SPACE: Final = spans("\t\r\x1c \x85\x85\xa0\xa0\u2000\u200a\u2028\u2029\u3000\u3000")
_CATEGORIES: Final = {"DIGIT": spans("09"), "WORD": _WORD, "SPACE": _SPACE}
# Python would misread these: POSIX classes, JavaScript's [^] and [], and halves of surrogate pairs.
_foreign = re.compile(r"\[:\w+:\]|(?<!\\)\[\^?\]|\\u[dD][89a-fA-F]|[\ud800-\udfff]").search


class Pattern:
    """Each node is a test and the nodes that follow it. Node 0 is the end of the pattern.

    A test is a set of characters, "^", "$", or "" for none. A state is a set of nodes.
    """

    def __init__(self, pattern: str, max_nodes: int, max_count: int | None = None) -> None:
        """A repetition is counted up to `max_count`, and free from there on."""
        self.nodes: list[tuple[Chars | str, list[int]]] = [("end", [])]
        self._max_nodes, self._max_count = max_nodes, max_count
        if len(pattern) > 2 * max_nodes or _foreign(pattern):
            raise Unenforceable
        try:
            with warnings.catch_warnings(action="ignore"):
                parsed = _parser.parse(re.sub(r"\(\?<\w+>", "(", pattern))
            if parsed.state.flags & ~re.UNICODE:
                raise Unenforceable
            first = self._row(parsed, 0)
        except (re.error, OverflowError, RecursionError, ValueError):
            raise Unenforceable from None
        if self._reach([first], ("", "$")) - {i for i, n in enumerate(self.nodes) if n[0] == "^"}:
            first = self._loop([("ANYTHING", None)], first)  # it may be found further on
        self.start = self._reach([first], ("", "^"))

    def step(self, state: frozenset[int], code: int) -> frozenset[int]:
        if state == MATCHED:
            return state
        nodes = map(self.nodes.__getitem__, state)
        passed = (to for test, to in nodes if isinstance(test, tuple) and holds(test, code))
        return self._reach([node for to in passed for node in to], ("",))

    def accepts(self, state: frozenset[int]) -> bool:
        return self._reach(list(state), ("", "$")) == MATCHED

    def _reach(self, todo: list[int], passing: tuple[str, ...]) -> frozenset[int]:
        seen = set()
        while todo:
            if (node := todo.pop()) not in seen:
                seen.add(node)
                todo += self.nodes[node][1] if self.nodes[node][0] in passing else ()
        return (
            MATCHED if 0 in seen else frozenset(n for n in seen if self.nodes[n][0] not in passing)
        )

    def _node(self, test: Chars | str, *following: int) -> int:
        self.nodes.append((test, list(following)))
        if len(self.nodes) > self._max_nodes:
            raise Unenforceable
        return len(self.nodes) - 1

    def _loop(self, items: Any, then: int) -> int:
        loop = self._node("", then)
        self.nodes[loop][1].append(self._row(items, loop))
        return loop

    def _row(self, items: Any, then: int) -> int:
        """The first node of `items`, which lead to `then`."""
        for operator, value in reversed(list(items)):
            match str(operator):
                case "BRANCH":
                    then = self._node("", *(self._row(branch, then) for branch in value[1]))
                case "SUBPATTERN" if not value[1]:  # no flags are switched on
                    then = self._row(value[3], then)
                case "MAX_REPEAT" | "MIN_REPEAT":
                    then = self._repeat(value[0], value[1], value[2], then)
                case "AT" if "BOUNDARY" not in str(value):
                    then = self._node("^" if "BEGINNING" in str(value) else "$", then)
                case "AT" | "ASSERT" | "ASSERT_NOT":
                    pass
                case _:
                    then = self._node(characters_of(operator, value), then)
        return then

    def _repeat(self, least: int, most: int, items: Any, then: int) -> int:
        if self._max_count is not None and most > self._max_count:
            least, most = min(least, self._max_count), _parser.MAXREPEAT
        first = self._loop(items, then) if most == _parser.MAXREPEAT else then
        for _ in range(0 if most == _parser.MAXREPEAT else most - least):
            first = self._node("", self._row(items, first), then)
        for _ in range(least):
            first = self._node("", self._row(items, first))
        return first


def characters_of(operator: Any, value: Any) -> Chars:
    match str(operator):
        case "LITERAL":
            return ((value, value + 1),)
        case "NOT_LITERAL":
            return complement(((value, value + 1),))
        case "RANGE":
            return ((value[0], value[1] + 1),)
        case "ANY":
            return complement(chars("\n"))
        case "ANYTHING":
            return EVERY
        case "CATEGORY":
            members = _CATEGORIES[str(value).rpartition("_")[2]]
            return complement(members) if "NOT" in str(value) else members
        case "IN":
            negated = str(value[0][0]) == "NEGATE"
            members = merged(span for item in value[negated:] for span in characters_of(*item))
            return complement(members) if negated else members
    raise Unenforceable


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

    @cache
    def follow(place: Target | None, word: str) -> Target | None:
        if not (word and isinstance(place, int)):
            return place
        edges = text[place].edges.items()
        return follow(next((to for to, on in edges if holds(on, ord(word[0]))), None), word[1:])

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
