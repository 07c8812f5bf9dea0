"""Hunyuan's structural tag."""

from collections.abc import Sequence
from functools import partial

from unspool.formats.hunyuan.syntax import Markers
from unspool.grammars import tags
from unspool.grammars.arguments import Value, raw_values, tagged_arguments
from unspool.grammars.grammar_request import Demand, enforced_schema
from unspool.requests.chat_request import Json
from unspool.stages.calls.schema import argument_kinds, declared_keys


def grammar(demand: Demand, version: int) -> Json:
    markers = Markers(demand.dialect, version)
    gap = markers.spacing
    opening, closing = (mark.text for mark in markers.pair("tool_calls"))
    calls = demand.calls(partial(_call, markers, demand.markers), gap)
    section = calls and tags.tag(opening + gap, calls, gap + closing)
    return tags.sequence(demand.reasoning(markers.tag("/think").text), demand.bare_turn(section))


def _call(markers: Markers, excluded: Sequence[str], function: Json) -> Json:
    call, key, value = (
        [m.text for m in markers.pair(n)] for n in ("tool_call", "arg_key", "arg_value")
    )
    parameters, gap = function.get("parameters"), markers.spacing

    def argument(name: str, kind: str, node: Json) -> Json:
        return tags.tag(key[0] + name + key[1] + gap + value[0], node, value[1] + gap)

    def other_argument(taken: Sequence[str], values: Sequence[Value]) -> Json:
        def pair(name: Json, typed_as: str) -> Json:
            # Even an unconstrained value must have a type that the parser will look for.
            types = argument_kinds(parameters, typed_as).types
            loose = not types or types & {"string", "any"}
            allowed = values if loose else raw_values({"type": sorted(types)}, None, excluded)
            nodes = (tags.tag(value[0], node, value[1] + gap) for _, node in allowed)
            return tags.sequence(key[0], name, key[1] + gap, tags.any_of(nodes))

        declared = declared_keys(parameters)
        known = [pair(tags.const(name), name) for name in declared if name not in taken]
        return tags.any_of([*known, pair(tags.word_except([*declared, *taken], "<"), "\0")])

    arguments = tagged_arguments(enforced_schema(function), argument, other_argument, excluded)
    name_end = markers.name_end.text if markers.name_end else ""
    return tags.tag(call[0] + function["name"] + name_end + gap, arguments, call[1])
