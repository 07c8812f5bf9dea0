"""Joins the modes of a format's two sides into the lexer's table."""

from collections.abc import Sequence
from dataclasses import replace

from unspool.events import Role
from unspool.events.lexical import STRAY
from unspool.formats.parts.markers import MarkerLike, terminal_of
from unspool.formats.parts.sides import ENDED, Calls, Channels
from unspool.stages.lexing.modes import Mode, Rule
from unspool.stages.lexing.terminals import Terminal, next_is


def modes_of(
    channels: Channels,
    calls: Calls | None,
    stop: Sequence[MarkerLike],
    reserved: Sequence[MarkerLike],
) -> dict[str, Mode]:
    stops = list(map(terminal_of, stop))
    modes = [
        *channels.modes(calls, stops),
        *(calls.modes(channels.after_calls, stops) if calls else ()),
        Mode(ENDED, STRAY),
    ]
    # What must never pass for text: the reserved markers, then every control token.
    tokens = {token for mode in modes for rule in mode.rules for token in rule.terminal.tokens}
    longest_first = sorted(tokens, key=lambda token: (-len(token), token))
    misplaced = list(map(terminal_of, (*reserved, *longest_first)))
    return {mode.name: _completed(mode, stops, misplaced) for mode in modes}


def _completed(mode: Mode, stops: Sequence[Terminal], misplaced: Sequence[Terminal]) -> Mode:
    """Add the rules that hold everywhere, and one for each damaged spelling."""
    rules, last = list(mode.rules), []
    if mode.verbatim:
        rules += [Rule(stop.followed_by(next_is()), Role.END, ENDED) for stop in stops]
    elif mode.otherwise is None:
        rules += [Rule(stop, Role.END, ENDED, mode.unclosed) for stop in stops]
        then = mode.json.after_invalid if mode.json else None
        last = [Rule(terminal, Role.MISPLACED, then, damaged=True) for terminal in misplaced]
    damaged = [
        replace(
            rule,
            terminal=replace(rule.terminal, pattern=rule.terminal.damaged, damaged=None),
            slip=rule.slip or "A marker was incomplete or misspelled.",
            damaged=True,
        )
        for rule in rules
        if rule.terminal.damaged
    ]
    return replace(mode, rules=(*rules, *damaged, *last))
