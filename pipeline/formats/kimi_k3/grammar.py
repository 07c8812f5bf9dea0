"""Kimi K3's structural tag."""

from collections.abc import Sequence
from functools import partial

from unspool.formats.kimi_k3.syntax import (
    CLOSE,
    MESSAGE_END,
    OPEN,
    RESPONSE,
    SEP,
    THINK,
    TOOLS,
    escape,
    type_tag,
)
from unspool.grammars import tags
from unspool.grammars.arguments import Value, tagged_arguments
from unspool.grammars.grammar_request import Demand, enforced_schema
from unspool.requests.chat_request import Json

_ARGUMENT_END = f"{CLOSE}argument{SEP}"


def grammar(demand: Demand) -> Json:
    calls = demand.calls(partial(_call, demand.markers))
    section = calls and tags.tag(TOOLS[0].text, calls, TOOLS[1].text)
    answer = tags.tag("", demand.answer, RESPONSE[1].text)
    if section is None:
        body = answer
    elif demand.request.response_format == "text":
        body = tags.sequence(answer, section if demand.must_call else tags.optional(section))
    else:
        only_calls = tags.sequence(RESPONSE[1].text, section)
        body = only_calls if demand.must_call else tags.any_of([answer, only_calls])

    opening = None
    if demand.in_reasoning:
        # Engines differ on whether this tag still belongs to the end of reasoning.
        opening = tags.const(RESPONSE[0].text)
        opening = tags.optional(opening) if demand.after_reasoning else opening
    closing = tags.optional(tags.const(MESSAGE_END.text))
    return tags.sequence(demand.reasoning(THINK[1].text), opening, body, closing)


def _call(markers: Sequence[str], function: Json) -> Json:
    arguments = tagged_arguments(enforced_schema(function), _argument, _other_argument, markers)
    content = tags.sequence(tags.regex("[1-9][0-9]{0,3}"), f'"{SEP}', arguments)
    begin = f'{OPEN}call tool="{escape(function["name"])}" index="'
    return tags.tag(begin, content, f"{CLOSE}call{SEP}")


def _argument(key: str, kind: str, value: Json) -> Json:
    begin = f'{OPEN}argument key="{escape(key)}" type="{type_tag(kind)}"{SEP}'
    return tags.tag(begin, value, _ARGUMENT_END)


def _other_argument(taken: Sequence[str], values: Sequence[Value]) -> Json:
    key = tags.word_except(list(map(escape, taken)), '"<')
    typed = (
        tags.tag(f'" type="{type_tag(kind)}"{SEP}', node, _ARGUMENT_END) for kind, node in values
    )
    return tags.sequence(f'{OPEN}argument key="', key, tags.any_of(typed))
