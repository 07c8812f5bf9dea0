"""The speed benchmark's method: in each round, every contender reads one new output a workload."""

import gc
import json
import time
from collections import Counter
from statistics import median
from typing import Any, NamedTuple

from contenders import Peer
from corpus import Corpus
from workloads import Call, Parse

WARM_UP = 2
"""Rounds that compile patterns, and are not counted."""
LEAST_ROUNDS = 3


class Race(NamedTuple):
    """The contenders in one format, by name. The last is the one that the ratios are about."""

    model: Any
    contenders: dict[str, Any]


class Workload(NamedTuple):
    step: int
    format: str
    shape: str


class Result(NamedTuple):
    costs: dict[str, float]
    """The median microseconds a token of each contender."""
    ratio: float
    """The median, over the rounds, of the fastest rival's time over the last contender's."""
    rounds: int


def measure(races, options):
    """The result of each workload, and how often a peer misread one. unspool must be exact."""
    deadline, corpus = time.monotonic() + options.seconds, Corpus(options.seed)
    by_format = {race.model.request.format: race for race in races}
    for race in () if options.cold else races:
        deltas = race.model.vocabulary_stream()
        for contender in race.contenders.values():
            if not isinstance(contender, Peer):
                contender.time(deltas)
    loads = [Workload(n, f, s) for n in options.steps for f in by_format for s in options.shapes]
    times = {load: {name: [] for name in by_format[load.format].contenders} for load in loads}
    misread = Counter()
    for number in range(WARM_UP + options.rounds):
        if number >= WARM_UP + LEAST_ROUNDS and time.monotonic() > deadline:
            break
        gc.collect()
        gc.freeze()  # keeps the engines' large heaps out of collections
        for load in loads:
            (model, contenders), taken = by_format[load.format], times[load]
            deltas, expected = model.stream(corpus.output(load.shape), load.step)
            tokens = sum(len(ids) for _, ids in deltas)
            names = list(contenders) if number < WARM_UP else _still_in(contenders, taken)
            corpus.rng.shuffle(names)
            for name in names:
                seconds, parse = contenders[name].time(deltas)
                taken[name].append(seconds / tokens * 1e6)
                if parse is None or parse.matches(expected):
                    continue
                if not isinstance(contenders[name], Peer):
                    raise SystemExit(f"{name} misread {load}")
                if not _trimmed(parse).matches(_trimmed(expected)):
                    misread[name, load] += 1
    return {load: _result(taken) for load, taken in times.items()}, misread


def _still_in(contenders, taken):
    """A peer that has always taken twice the best time of another need not go on."""
    peers = {name: min(taken[name]) for name, one in contenders.items() if isinstance(one, Peer)}
    return [n for n in contenders if n not in peers or peers[n] < 2 * min(peers.values())]


def _result(taken):
    counted = {name: times[WARM_UP:] or times[-1:] for name, times in taken.items()}
    *rivals, ours = counted.values()
    rival = min((times for times in rivals if len(times) == len(ours)), key=median)
    ratio = median(theirs / own for theirs, own in zip(rival, ours, strict=True))
    return Result({name: median(times) for name, times in counted.items()}, ratio, len(ours))


def _trimmed(parse):
    """Without outer whitespace, in which a peer may differ."""

    def trim(arguments):
        try:
            values = json.loads(arguments).items()
        except (ValueError, AttributeError):
            return arguments
        return json.dumps({k: v.strip() if isinstance(v, str) else v for k, v in values})

    calls = tuple(Call(name, trim(arguments)) for name, arguments in parse.calls)
    return Parse(parse.reasoning.strip(), parse.content.strip(), calls)
