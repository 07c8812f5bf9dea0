"""What a request demands of a turn, whatever the format, and the grammar of its free text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final, NamedTuple

import msgspec

from unspool.events import RequestError
from unspool.grammars import tags
from unspool.grammars.arguments import ValueGrammars
from unspool.requests.chat_request import Json, OutputRules, ToolChoice

_WHITESPACE: Final = "".join(char for char in map(chr, range(0x3001)) if char.isspace())


@dataclass(frozen=True)
class GrammarRequest:
    """What a format's grammar is built from."""

    request: OutputRules
    opening: str
    """What the prompt left open: "reasoning", "content", or just the "turn"; or "calls" are due."""
    after_reasoning: bool = False
    """The engine applies the grammar only once reasoning has ended."""
    dialect: str | None = None
    may_reason: bool = True
    """False if nothing suggests that the model would open reasoning of its own accord."""
    markers: Sequence[str] = ()
    """What free text must not hold. The format fills it in."""
    opens_reasoning: bool = False
    """The model, and never the prompt, opens reasoning. The format fills it in."""
    values: ValueGrammars = field(default_factory=ValueGrammars)
    _made: dict[str, Json] = field(default_factory=dict)

    @property
    def in_reasoning(self) -> bool:
        return self.opening == "reasoning"

    @property
    def may_call(self) -> bool:
        return bool(self.request.callable_functions)

    @property
    def must_call(self) -> bool:
        return self.request.tool_choice.mode in ("required", "named")

    @property
    def wants_text(self) -> bool:
        """Whether the answer is free text, and not JSON."""
        return self.request.response_format == "text"

    @property
    def free_text(self) -> Json:
        return tags.text(self.markers)

    @property
    def answer(self) -> Json:
        if self.wants_text:
            return self.free_text
        schema = self.request.response_schema
        return self.values.json_answer(
            {"type": "object"} if schema is None else schema, self.markers
        )

    def once(self, function: Json, make: Callable[[], Json]) -> Json:
        """What `make` gives for a function, which a turn's grammar may need in two places."""
        if function["name"] not in self._made:
            self._made[function["name"]] = make()
        return self._made[function["name"]]

    def for_each_function(self) -> Iterator[tuple[str, "GrammarRequest"]]:
        """Each name that may be called, with the request for exactly one call of it."""
        for function in self.request.callable_functions:
            choice = ToolChoice("named", (function["name"],))
            rules = msgspec.structs.replace(self.request, tool_choice=choice)
            yield function["name"], replace(self, request=rules)

    def calls(self, call: Callable[[Json], Json], separator: str = "") -> Json | None:
        """The calls that may be made, given the tag for one function; None if there are none."""
        request = self.request
        only_one = request.tool_choice.mode == "named" or not request.parallel_tool_calls
        functions = request.callable_functions
        return (
            tags.separated(list(map(call, functions)), separator, only_one) if functions else None
        )

    def bare_turn(self, section: Json | None, answer: Json | None = None) -> Json:
        """What follows reasoning, in a format whose content has no markers around it."""
        if section is not None and self.must_call:
            return section
        answer = answer or self.answer
        if section is None:
            return answer
        if self.wants_text:
            return tags.sequence(answer, tags.optional(section))
        return tags.any_of([answer, section])

    def reasoning(self, closing: str) -> Json | None:
        """The rest of the reasoning that the prompt opened, if the grammar is to cover it."""
        covered = self.in_reasoning and not self.after_reasoning
        return tags.tag("", self.free_text, closing) if covered else None


def needs_grammar(request: OutputRules) -> bool:
    if request.response_format != "text":
        return True
    strict = any(function.get("strict") for function in request.functions.values())
    restricted = request.tool_choice != ("auto", None) or not request.parallel_tool_calls
    return bool(request.functions) and (strict or restricted)


def enforced_schema(function: Json) -> Any:
    """A function's parameters. Only `strict: false` frees them."""
    parameters = function.get("parameters")
    return {"type": "object"} if not parameters or function.get("strict") is False else parameters


def unwritable(name: str) -> RequestError:
    return RequestError("tools", f"must have names that this model can write, not {name!r:.80}")


class Beginning(NamedTuple):
    """Text that begins with `character` is no call if it lacks all of `signs`."""

    character: str
    signs: Sequence[str] = ()
    until: str | None = None
    """The signs count only up to this character."""


def text_beginning_safely(excludes: Sequence[str], beginnings: Sequence[Beginning]) -> Json:
    """Free text, which keeps to one of `beginnings` if that is its first visible character."""
    if not beginnings:
        return tags.text(excludes)
    # The first character is matched apart, so `excludes` alone would miss a marker that it begins.
    special = {text[0]: Beginning(text[0]) for text in excludes if not text[0].isspace()}
    for character in dict.fromkeys(beginning.character for beginning in beginnings):
        special[character] = _all_of([b for b in beginnings if b.character == character])
    other = tags.regex(f"[^{_escaped([*_WHITESPACE, *special])}]")
    choices = [tags.sequence(other, tags.text(excludes))]
    for character, signs, until in special.values():
        rests = [text[1:] for text in excludes if text[0] == character]
        # So is `until`, which must not complete a marker either.
        stems = (
            [until, *(t.partition(until)[0] for t in (*excludes, *rests) if until in t)]
            if until
            else []
        )
        head = tags.text([*excludes, *rests, *signs, *filter(None, stems)])
        tail = tags.optional(tags.sequence(until, tags.text(excludes))) if until else None
        if all(rests):
            choices.append(tags.sequence(character, head, tail))
    space = tags.regex(f"[{_escaped(_WHITESPACE)}]{{0,8}}")
    return tags.sequence(space, tags.optional(tags.any_of(choices)))


def _all_of(beginnings: Sequence[Beginning]) -> Beginning:
    """Several with one character, as one."""
    character, _, until = beginnings[0]
    signs = [sign for beginning in beginnings for sign in beginning.signs]
    return Beginning(character, signs, until if all(b.until == until for b in beginnings) else None)


def _escaped(characters: Iterable[str]) -> str:
    return "".join(f"\\u{ord(char):04x}" if ord(char) <= 0xFFFF else char for char in characters)
