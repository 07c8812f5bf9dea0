"""Fuzzes one target with atheris: run.py TARGET SECONDS. A finding is saved under build/fuzz."""

import json
import random
import re
import sys
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["unspool"]):
    from fuzz.targets import SEEDS

_JINJA_TAG = re.compile(r"(\{\{.*?\}\}|\{%.*?%\})", re.DOTALL)
_VALUES = [
    None,
    True,
    0,
    -1,
    1e300,
    "",
    "a",
    "#",
    "null",
    "\ud800",
    [],
    [None],
    [[]],
    {},
    {"$ref": "#"},
]


def _edited(text, others, rng):
    """A part of `text` gives way to nothing, to punctuation, or to another string of the input."""
    start, end = sorted(rng.randint(0, len(text)) for _ in range(2))
    middle = rng.choice(["", rng.choice(' \n<>|[]{}()"\\:,=/é'), rng.choice(others)])
    return rng.choice([text[:start] + middle + text[end:], middle or text[:end]])


def mutate_json(data, max_size, seed):
    """Changed bytes seldom stay JSON, so most often one value of one line is changed instead."""
    rng, lines = random.Random(seed), data.split(b"\n")
    at = rng.randrange(len(lines))
    head, brace, rest = lines[at].partition(b"{")
    try:
        value = json.loads(brace + rest)
    except (ValueError, RecursionError):
        return atheris.Mutate(data, max_size)
    places, pending = [], [value]
    for node in pending:
        if isinstance(node, dict | list):
            keys = list(node) if isinstance(node, dict) else range(len(node))
            places += [(node, key) for key in keys]
            pending += [node[key] for key in keys]
    if not places or seed % 4 == 0:
        return atheris.Mutate(data, max_size)
    node, key = rng.choice(places)
    if isinstance(node[key], str) and rng.random() < 0.6:
        node[key] = _edited(node[key], [text for text in pending if isinstance(text, str)], rng)
    elif rng.random() < 0.15:
        del node[key]
    else:
        other = rng.choice([*_VALUES, *rng.choices(pending, k=8)])
        node[key] = json.loads(json.dumps(other))
    lines[at] = head + json.dumps(value).encode()
    return b"\n".join(lines)[:max_size]


def mutate_template(data, max_size, seed):
    """Changed bytes seldom stay Jinja, so most often a piece of the text between tags changes."""
    rng, pieces = random.Random(seed), _JINJA_TAG.split(data.decode(errors="replace"))
    texts = [text for text in pieces[::2] if text]
    if not texts or seed % 8 == 0:
        return atheris.Mutate(data, max_size)
    at = rng.randrange(0, len(pieces), 2)
    pieces[at] = _edited(pieces[at], texts, rng)
    return "".join(pieces).encode()[:max_size]


def main(name, seconds):
    target = next(target for target in SEEDS if target.__name__ == name)
    corpus = Path("build", "fuzz", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]()):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [
        f"-max_total_time={seconds}",
        "-timeout=20",
        f"-artifact_prefix={corpus}-",
        "-verbosity=0",
        "-print_final_stats=1",
    ]
    options += ["-max_len=500"] if name == "output" else []
    mutate = mutate_template if name == "template" else mutate_json
    mutator = {} if name == "output" else {"custom_mutator": mutate}
    atheris.Setup([sys.argv[0], str(corpus), *options], target, **mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
