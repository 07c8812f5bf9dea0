"""A structural tag as GBNF, the grammar notation of llama.cpp.

GBNF has only rules, literals, character classes and repetition. So regular expressions are spelled
out, text with excludes becomes an automaton, and a schema goes through `arguments` like any other.

Some builds of llama-server write free text if they cannot read a grammar, so this keeps well inside
what they read: no `_` in a name, no empty class, and only small counts, each of a single item.
"""

import hashlib
import re
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from json import loads
from re import _parser  # type: ignore[attr-defined]
from sys import getsizeof
from typing import Any, Final

from unspool.grammars import tags
from unspool.grammars.arguments import json_as_declared
from unspool.grammars.automata import EVERY, Automaton, Chars, State, characters_of, guarded
from unspool.grammars.ebnf import flatten, literal
from unspool.grammars.quoting import character_class
from unspool.requests.chat_request import Json
from unspool.salted_cache import SaltedCache

_MAX_COUNT: Final = 256
"""llama.cpp makes a rule for each step of a count, and refuses counts from 2,000 on."""
_ITSELF: Final = "\0"
"""Stands for a rule's name in its own body. Literals and classes escape this character."""
_LITERAL: Final = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_ebnf_tokens = re.compile(
    rf" *(r\d+|{_LITERAL}|Regex\({_LITERAL}\)|TagDispatch\(excludes=\((?:{_LITERAL},)*\)\)|\(= .*"
    rf"|\[(?:\\.|[^]\\])*\]|\{{\d+,\d*\}}|\w+|\S)"
).findall
_pieces: Final = SaltedCache[tuple[str, str]](16_000_000)


def to_gbnf(structural_tag: Json) -> str:
    """The GBNF that accepts the same text as one of unspool's structural tags."""
    writer = _Writer()
    root = writer.node(structural_tag["format"])
    return "".join([f"root ::= {root}\n", *writer.lines])


class _Writer:
    """Its methods give an item: a name, a literal or a class, which needs no brackets anywhere."""

    def __init__(self, prefix: str = "r") -> None:
        self._prefix, self._is_root = prefix, prefix == "r"
        self.lines: list[str] = []
        self._items: dict[Hashable, str] = {}
        self._count = 0

    def node(self, node: Json) -> str:
        match node["type"]:
            case "const_string":
                return literal(node["value"])
            case "sequence":
                return self._row(map(self.node, node["elements"]))
            case "or":
                return self._either(map(self.node, node["elements"]))
            case "optional" | "star" | "plus" as kind:
                most = 1 if kind == "optional" else None
                return self._repeat(self.node(node["content"]), int(kind == "plus"), most)
            case "tag":
                ends = [node["end"]] if isinstance(node["end"], str) else node["end"]
                if len(ends) == 1:
                    return self._row(map(self.node, flatten(node | {"end": ends[0]})))
                end = tags.any_of(map(tags.const, ends))
                return self.node(tags.sequence(node["begin"], node["content"], end))
            case "tags_with_separator":
                one = self._either(map(self.node, node["tags"]))
                more = self._row([literal(node["separator"]), one])
                most = 0 if node["stop_after_first"] else None
                return self._row([one, self._repeat(more, 0, most)])
            case "any_text":
                return self._text(node["excludes"])
            case "regex":
                return self._regex(node["pattern"])
            case "json_schema":
                if (key := ("schema", repr(node["json_schema"]))) not in self._items:
                    self._items[key] = self.node(json_as_declared(node["json_schema"]))
                return self._items[key]
            case "grammar":
                if (key := ("ebnf", node["grammar"])) not in self._items:
                    self._items[key] = self._ebnf(node["grammar"])
                return self._items[key]
        raise ValueError(f"a {node['type']} node cannot be written as GBNF")

    def _new_name(self) -> str:
        self._count += 1
        return f"{self._prefix}{self._count}"

    def _define(self, name: str, body: str) -> str:
        self.lines.append(f"{name} ::= {body.replace(_ITSELF, name)}\n")
        return name

    def _rule(self, body: str) -> str:
        """Equal bodies share one rule."""
        if body.isalnum():
            return body
        if body not in self._items:
            self._items[body] = self._define(self._new_name(), body)
        return self._items[body]

    def _row(self, items: Iterable[str]) -> str:
        row = [item for item in items if item != '""'] or ['""']
        return row[0] if len(row) == 1 else self._rule(" ".join(row))

    def _either(self, items: Iterable[str]) -> str:
        choices = list(dict.fromkeys(items))
        return choices[0] if len(choices) == 1 else self._rule(" | ".join(choices))

    def _repeat(self, item: str, least: int, most: int | None) -> str:
        if most == 0 or item == '""':
            return '""'
        if max(least, most or 0) <= _MAX_COUNT:
            return self._rule(f"{item}{{{least},{most or ''}}}")
        # A long count is one of whole blocks, and one of what is left over.
        repeat, block = self._repeat, self._repeat(item, _MAX_COUNT, _MAX_COUNT)
        blocks, left = divmod(least or most or 0, _MAX_COUNT)
        if least:
            more = repeat(item, 0, most and most - least)
            return self._row([repeat(block, blocks, blocks), repeat(item, left, left), more])
        fewer = self._row([repeat(block, 0, blocks - 1), repeat(item, 0, _MAX_COUNT - 1)])
        every = self._row([repeat(block, blocks, blocks), repeat(item, 0, left)])
        return self._either([fewer, every])

    def _text(self, excludes: Iterable[str]) -> str:
        key = frozenset(excludes)
        if key not in self._items:
            automaton = _text_without(key)
            names: dict[Any, str] = {state: self._new_name() for state in automaton}
            for state, (_, edges) in automaton.items():
                choices = (f"{_class(on)} {names[to]}" for to, on in edges.items())
                self._define(names[state], " | ".join([*choices, '""']))
            self._items[key] = names[0]
        return self._items[key]

    def _regex(self, pattern: str) -> str:
        return self._apart(("regex", pattern), lambda w: w._parsed(_parser.parse(pattern)))

    def _parsed(self, pattern: Any) -> str:
        row = []
        for operator, value in pattern:
            match str(operator):
                case "BRANCH":
                    row.append(self._either(map(self._parsed, value[1])))
                case "SUBPATTERN":
                    row.append(self._parsed(value[3]))
                case "MAX_REPEAT" | "MIN_REPEAT":
                    most = None if value[1] == _parser.MAXREPEAT else value[1]
                    row.append(self._repeat(self._parsed(value[2]), value[0], most))
                case _:
                    row.append(_class(characters_of(operator, value)))
        return self._row(row)

    def _ebnf(self, grammar: str) -> str:
        """The rules that `ebnf` wrote: a paragraph for each string, and one for all the rest."""
        *strings, rest = grammar.removesuffix("\n").split("\n\n")
        names = {_last_name(rules): self._string(rules) for rules in strings}
        return self._paragraph(rest, names)

    def _string(self, rules: str) -> str:
        return self._apart(("string", rules), lambda writer: writer._paragraph(rules, {}))

    def _apart(self, key: tuple[str, str], write: "Callable[[_Writer], str]") -> str:
        """What comes up in many grammars is kept. Its names come from `key`, so it fits in any."""
        if key not in self._items:
            self._items[key], lines = _kept(key, write) if self._is_root else (write(self), "")
            self.lines.append(lines)
        return self._items[key]

    def _paragraph(self, rules: str, names: dict[str, str]) -> str:
        """The root, or else the last rule. One that is used before its line cannot be shared."""
        for line in rules.split("\n"):
            own, _, text = line.partition(" ::= ")
            body = self._ebnf_body(text, own, names)
            names[own] = self._define(names[own], body) if own in names else self._rule(body)
        return names.get("root") or names[own]

    def _ebnf_body(self, text: str, own: str, names: dict[str, str]) -> str:
        groups: list[list[str]] = [[]]
        for token in _ebnf_tokens(text):
            row = groups[-1]
            if token[0] == '"' or token == "|":
                row.append(token)
            elif token == own:
                row.append(_ITSELF)
            elif token.isalnum():
                row.append(names.get(token) or names.setdefault(token, self._new_name()))
            elif token == "(":
                groups.append([])
            elif token == ")":
                body = " ".join(groups.pop())
                groups[-1].append(f"({body})" if _ITSELF in body else self._rule(body))
            elif token in ("?", "*"):
                row[-1] += token
            elif token[0] == "{":
                least, most = token[1:-1].split(",")
                if _ITSELF in row[-1]:  # a count is a rule of its own, which needs the name
                    name = names.setdefault(own, self._new_name())
                    row[-1] = self._rule(row[-1].replace(_ITSELF, name))
                row[-1] = self._repeat(row[-1], int(least), int(most) if most else None)
            elif token.startswith("Regex("):
                row.append(self._regex(loads(token[6:-1])))
            elif token.startswith("TagDispatch("):
                row.append(self._text(map(loads, re.findall(_LITERAL, token))))
            elif not token.startswith("(="):  # a lookahead only makes xgrammar faster
                row.append(_class(EVERY) if token == "[^]" else token)
        return " ".join(groups[0])


def _kept(key: tuple[str, str], write: Callable[[_Writer], str]) -> tuple[str, str]:
    """An item, and the lines that it needs."""

    def written() -> tuple[str, str]:
        writer = _Writer(f"s{hashlib.sha256(ascii(key).encode()).hexdigest()[:10]}r")
        return write(writer), "".join(writer.lines)

    return _pieces.once(key, written, lambda made: getsizeof(key[1]) + getsizeof(made[1]) + 500)


def _last_name(paragraph: str) -> str:
    return paragraph[paragraph.rfind("\n") + 1 :].partition(" ")[0]


@lru_cache(maxsize=128)
def _text_without(excludes: frozenset[str]) -> Automaton:
    return guarded({0: State(True, {0: EVERY})}, sorted(excludes), EVERY, lambda steps: None)


@lru_cache(maxsize=1024)
def _class(ranges: Chars) -> str:
    return r"[\u0000-\U0010ffff]" if ranges == EVERY else character_class(ranges)
