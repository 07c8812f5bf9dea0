"""Named rules, which structural tags lack, and the one `grammar` node that holds them.

Only rules can be recursive or share a definition. So a value's grammar is put together from the
nodes of `tags` and from references to rules, and is then written out in xgrammar's EBNF.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from typing import Final

from unspool.events import RequestError
from unspool.grammars.tags import const
from unspool.requests.chat_request import Json

MAX_SIZE: Final = 2_000_000
"""The characters that the values of one grammar may take, with ten for each step of reading."""
MAX_COMPILING: Final = 15_000
"""About the milliseconds that its constrained strings may take to compile. The rest are free."""
MAX_STRINGS: Final = 2_000_000
"""The characters that those strings may take. The rest are loosened, and may take as many again."""
INTEGER: Final[Json] = {"type": "json_schema", "json_schema": {"type": "integer"}}

# `translate` is slow for each character that its table lacks.
_WRITTEN: Final = {c: chr(c) if 32 <= c < 127 else f"\\u{c:04x}" for c in range(128)}
_WRITTEN.update({ord('"'): '\\"', ord("\\"): "\\\\", ord("\n"): "\\n"})
_optional_group = re.compile(r"(\\.|\[(?:\\.|[^]])*\])|\)\?\??").sub


class Budget:
    """What is left for one grammar, over all its tools."""

    def __init__(self, field: str = "tools") -> None:
        self.field = field
        """The part of the request that is being worked on."""
        self.size: float = MAX_SIZE
        self.compiling: float = MAX_COMPILING
        self.strings = MAX_STRINGS
        self.counted: set[Hashable] = set()
        """The strings that `compiling` has paid for. xgrammar compiles equal rules once."""

    def spend(self, characters: float) -> None:
        self.size -= characters
        if self.size < 0:
            problem = f"must have simpler schemas: a grammar is limited to {MAX_SIZE:,} characters"
            raise RequestError(self.field, f"{problem}, with the work of reading them counted in")

    def read(self, steps: float) -> None:
        self.spend(10 * steps)


def literal(text: str) -> str:
    return f'"{text.translate(_WRITTEN)}"'


def reference(name: str) -> Json:
    return {"type": "rule", "name": name}


def repeat(content: Json, least: int, most: int | None) -> Json:
    return {"type": "repeat", "content": content, "min": least, "max": -1 if most is None else most}


def closed_by_next(rule: Callable[[str], str]) -> Json:
    """Text with no end of its own. `rule` is given the constant that follows, and takes it in.

    xgrammar can settle a token ahead of time only within one rule, so text is much faster to match
    in a rule that also holds its end.
    """
    return {"type": "closed_by_next", "rule": rule}


class Rules:
    """The rules of one `grammar` node."""

    def __init__(self, budget: Budget, prefix: str = "r") -> None:
        self._budget, self._prefix = budget, prefix
        self.paragraphs: dict[str, str] = {}
        """Rules that were written apart and refer to no others, by the prefix of their names."""
        self._lines: list[str] = []
        self._names: dict[Hashable, str] = {}
        self._waiting: list[tuple[str, Callable[[], Json]]] = []

    def __bool__(self) -> bool:
        return bool(self._names or self.paragraphs)

    def name(self, key: Hashable) -> str:
        return self._names.setdefault(key, f"{self._prefix}{len(self._names)}")

    def define(self, name: str, body: str) -> str:
        self._lines.append(f"{name} ::= {body}\n")
        self._budget.spend(len(self._lines[-1]))
        return name

    def rule(self, body: str) -> str:
        """The name of a rule with this body. Equal bodies share one."""
        if body.isalnum():
            return body
        return self._names.get(body) or self.define(self.name(body), body)

    def share(self, node: Json) -> Json:
        return node if node["type"] == "rule" else reference(self.rule(self._write(node)))

    def later(self, key: Hashable, build: Callable[[], Json]) -> Json:
        """The rule for `key`, built once and not yet: it may refer to itself, or nest deeply."""
        if key not in self._names:
            self._waiting.append((self.name(key), build))
        return reference(self._names[key])

    def grammar(self, root: Json) -> Json:
        self.define("root", self._write(root))
        while self._waiting:
            name, build = self._waiting.pop()
            self.define(name, self._write(build()))
        return {"type": "grammar", "grammar": "\n".join([*self.paragraphs.values(), self.text])}

    @property
    def text(self) -> str:
        return "".join(self._lines)

    def _write(self, node: Json) -> str:
        match node["type"]:
            case "rule":
                return str(node["name"])
            case "const_string":
                return literal(node["value"])
            case "sequence" | "tag" | "closed_by_next":
                return " ".join(self._row(flatten(node)))
            case "regex":
                # xgrammar's Regex lets `(a[0-9]+)?` match digits alone, but not `(a[0-9]+|)`.
                pattern = _optional_group(lambda found: found[1] or "|)", node["pattern"])
                return self.rule(f"Regex({literal(pattern)})")
            case "json_schema" if node == INTEGER:
                return self.rule('Regex("0|-?[1-9][0-9]*")')
            case "any_text" if node["excludes"]:
                excludes = ",".join(map(literal, node["excludes"]))
                return self.rule(f"TagDispatch(excludes=({excludes},))")
            case "any_text":
                return "[^]*"
            case "or":
                return f"({' | '.join(map(self._write, node['elements']))})"
            case "optional":
                return f"({self._write(node['content'])})?"
            case "star":
                return f"({self._write(node['content'])})*"
            case "repeat":
                most = "" if node["max"] < 0 else node["max"]
                return f"({self._write(node['content'])}){{{node['min']},{most}}}"
        raise ValueError(f"a {node['type']} node cannot stand in a value's grammar")

    def _row(self, parts: list[Json]) -> Iterator[str]:
        parts.reverse()
        while parts:
            part = parts.pop()
            if part["type"] != "closed_by_next":
                yield self._write(part)
            else:
                closed = parts and parts[-1]["type"] == "const_string"
                yield part["rule"](parts.pop()["value"] if closed else "")


def flatten(node: Json) -> list[Json]:
    parts = []
    for part in node["elements"] if node["type"] == "sequence" else (node,):
        if part["type"] == "sequence":
            parts += flatten(part)
        elif part["type"] == "tag":
            parts += _tag_parts(part)
        else:
            parts.append(part)
    return parts


def _tag_parts(tag: Json) -> list[Json]:
    content, end = tag["content"], tag["end"]
    # As in xgrammar, the text of a tag cannot hold the tag's end.
    if content["type"] == "any_text" and end and not any(e in end for e in content["excludes"]):
        content = content | {"excludes": [*content["excludes"], end]}
    return [const(tag["begin"]), *flatten(content), const(end)]
