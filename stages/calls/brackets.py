"""Follows the brackets of literal arguments, to tell what the tool declares for the next value."""

from collections.abc import Collection
from dataclasses import dataclass, field

from unspool.stages.calls.kinds import Kinds
from unspool.stages.calls.shapes import Schema
from unspool.stages.calls.toolbox import Toolbox


@dataclass(slots=True)
class _Bracket:
    is_list: bool
    key: str = ""
    index: int = 0
    schema: Schema | None = None
    """That of the list or object itself, once it has been needed."""
    items: dict[int, Schema] = field(default_factory=dict)


class Brackets:
    """Reads a schema only when it is asked, which most calls never need."""

    def __init__(self, tools: Toolbox, tool: str) -> None:
        self._tools, self._tool = tools, tool
        self._open: list[_Bracket] = []

    @property
    def in_list(self) -> bool:
        return bool(self._open) and self._open[-1].is_list

    def follow(self, word: str, char: str) -> None:
        """Take a piece of punctuation that has proved valid, and the word before it."""
        if char in "{[(":
            self._open.append(_Bracket(is_list=bool(self._open) and char != "{"))
        elif char in "}])":
            self._open.pop()
        elif char == ",":
            self._open[-1].index += 1
        else:
            self._open[-1].key = word

    @property
    def declared(self) -> Collection[str]:
        """The keys of the innermost object."""
        return self._innermost().keys

    def kinds(self) -> Kinds:
        """Those of the next value."""
        if len(self._open) == 1:
            return self._tools.kinds(self._tool, self._open[0].key)
        return _inside(self._open[-1], self._innermost()).kinds

    def _innermost(self) -> Schema:
        schema, outer = self._tools.schema(self._tool), None
        for bracket in self._open:
            if bracket.schema is None:
                bracket.schema = schema if outer is None else _inside(outer, schema)
            schema, outer = bracket.schema, bracket
        return schema


def _inside(bracket: _Bracket, schema: Schema) -> Schema:
    if not bracket.is_list:
        return schema.member(bracket.key)
    index = min(bracket.index, max((shape.positions for shape in schema.shapes), default=0))
    if index not in bracket.items:
        bracket.items[index] = schema.item(index)
    return bracket.items[index]
