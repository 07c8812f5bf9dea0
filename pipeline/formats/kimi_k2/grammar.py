"""Kimi K2's structural tag."""

from unspool.formats.kimi_k2.syntax import ARGUMENTS, CALL, SECTION, THINK
from unspool.grammars import tags
from unspool.grammars.arguments import json_arguments
from unspool.grammars.grammar_request import Demand, enforced_schema
from unspool.requests.chat_request import Json


def grammar(demand: Demand, opens_reasoning: bool = False) -> Json:
    """With `opens_reasoning`, for a model that writes the opening tag itself."""
    calls = demand.calls(_call)
    reasoning = demand.reasoning(THINK[1])
    if reasoning is not None:
        reasoning = tags.sequence(tags.optional(tags.const(THINK[0])), reasoning)
    elif opens_reasoning and not demand.after_reasoning:
        reasoning = tags.optional(tags.tag(THINK[0], demand.free_text, THINK[1]))
    return tags.sequence(
        reasoning, demand.bare_turn(calls and tags.tag(SECTION[0], calls, SECTION[1]))
    )


def _call(function: Json) -> Json:
    content = tags.sequence(
        tags.regex("[0-9]{1,9}"), ARGUMENTS, json_arguments(enforced_schema(function))
    )
    return tags.tag(f"{CALL[0]}functions.{function['name']}:", content, CALL[1])
