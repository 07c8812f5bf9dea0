"""What a request demands of a turn, whatever the format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from unspool.grammars import tags
from unspool.grammars.schemas import json_node
from unspool.requests.chat_request import ChatRequest, Json


@dataclass(frozen=True)
class Demand:
    """What a format's grammar is built from."""

    request: ChatRequest
    in_reasoning: bool
    """The prompt left reasoning open."""
    after_reasoning: bool
    """The engine applies the grammar only once reasoning has ended."""
    markers: Sequence[str]
    """What free text must not hold."""
    dialect: str | None

    @property
    def must_call(self) -> bool:
        return self.request.tool_choice.mode in ("required", "named")

    @property
    def free_text(self) -> Json:
        return tags.text(self.markers)

    @property
    def answer(self) -> Json:
        if self.request.response_format == "text":
            return self.free_text
        schema = self.request.response_schema
        return json_node({"type": "object"} if schema is None else schema, schema, self.markers)

    def calls(self, call: Callable[[Json], Json], separator: str = "") -> Json | None:
        """The calls that may be made, given the tag for one function; None if there are none."""
        request = self.request
        only_one = request.tool_choice.mode == "named" or not request.parallel_tool_calls
        functions = request.callable_functions
        return (
            tags.separated(list(map(call, functions)), separator, only_one) if functions else None
        )

    def bare_turn(self, section: Json | None) -> Json:
        """What follows reasoning, in a format whose content has no markers around it."""
        if section is None:
            return self.answer
        if self.must_call:
            return section
        if self.request.response_format == "text":
            return tags.sequence(self.answer, tags.optional(section))
        return tags.any_of([self.answer, section])

    def reasoning(self, closing: str) -> Json | None:
        """The rest of the reasoning that the prompt opened, if the grammar is to cover it."""
        covered = self.in_reasoning and not self.after_reasoning
        return tags.tag("", self.free_text, closing) if covered else None


Grammar: TypeAlias = Callable[[Demand], Json]


def needs_grammar(request: ChatRequest) -> bool:
    if request.response_format != "text":
        return True
    strict = any(function.get("strict") for function in request.functions.values())
    restricted = request.tool_choice != ("auto", None) or not request.parallel_tool_calls
    return bool(request.functions) and (strict or restricted)


def enforced_schema(function: Json) -> Any:
    """A function's parameters. Only `strict: false` frees them."""
    parameters = function.get("parameters")
    return {"type": "object"} if not parameters or function.get("strict") is False else parameters
