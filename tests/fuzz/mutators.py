"""Changes that keep an input well formed, so that most cases get past its first check.

Each takes an input, the seeds to borrow from and a random generator. None means that it cannot.
"""

import json
import re
from collections import defaultdict
from functools import cache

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


def _split(line):
    """What stands before a line's object, such as `data: `, and the object."""
    head, brace, rest = line.partition(b"{")
    try:
        return head, json.loads(brace + rest)
    except (ValueError, RecursionError):
        return head, None


def _nodes(value):
    nodes = [value]
    for node in nodes:
        if isinstance(node, dict | list):
            nodes += node.values() if isinstance(node, dict) else node
    return nodes


@cache
def _members(seeds):
    """The members of the seeds' objects: by their key, and by the key of any member beside them."""
    by_key, beside = defaultdict(list), defaultdict(list)
    lines = (line for seed in seeds for line in seed.split(b"\n"))
    for node in (node for line in lines for node in _nodes(_split(line)[1])):
        for key, value in node.items() if isinstance(node, dict) else ():
            by_key[key].append(value)
            # A part takes only its own fields, so its kind counts for more than the key.
            beside[node.get("part", key)] += node.items()
    return by_key, beside


def mutate_json(data, seeds, rng):
    """One value of one line is edited, dropped or replaced, or it gets a neighbour."""
    lines, (by_key, beside) = data.split(b"\n"), _members(seeds)
    at = rng.randrange(len(lines))
    head, value = _split(lines[at])
    nodes = _nodes(value)
    places = [(node, key) for node in nodes if isinstance(node, dict) for key in node]
    places += [(node, at) for node in nodes if isinstance(node, list) for at in range(len(node))]
    if not places:
        return None
    node, key = rng.choice(places)
    luck = rng.random()
    if luck < 0.25 and isinstance(node, dict):
        node.update([rng.choice(beside.get(str(node.get("part", key))) or [(key, None)])])
    elif luck < 0.45 and key in by_key:
        node[key] = rng.choice(by_key[key])
    elif luck < 0.8 and isinstance(node[key], str):
        node[key] = _edited(node[key], [text for text in nodes if isinstance(text, str)], rng)
    elif rng.random() < 0.2:
        del node[key]
    else:
        node[key] = json.loads(json.dumps(rng.choice([*_VALUES, *rng.choices(nodes, k=8)])))
    lines[at] = head + json.dumps(value).encode()
    return b"\n".join(lines)


def mutate_template(data, seeds, rng):
    """A piece of the text between tags changes, or a tag that only prints goes or is replaced."""
    pieces = _JINJA_TAG.split(data.decode(errors="replace"))
    others = [*pieces, *_JINJA_TAG.split(rng.choice(seeds).decode())]
    if rng.random() < 0.2 and (prints := [i for i, p in enumerate(pieces) if p.startswith("{{")]):
        pieces[rng.choice(prints)] = rng.choice(["", *(p for p in others if p.startswith("{{"))])
    else:
        at = rng.randrange(0, len(pieces), 2)
        texts = [piece for piece in others if piece and not _JINJA_TAG.match(piece)]
        pieces[at] = _edited(pieces[at], texts, rng)
    return "".join(pieces).encode()
