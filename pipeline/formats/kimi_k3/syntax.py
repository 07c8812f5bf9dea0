"""How Kimi K3 writes a turn. The line breaks are not part of it.

    Need the weather.<|close|>think<|sep|>
    <|open|>response<|sep|>Checking.<|close|>response<|sep|>
    <|open|>tools<|sep|><|open|>call tool="get_weather" index="1"<|sep|>
    <|open|>argument key="city" type="string"<|sep|>Paris<|close|>argument<|sep|>
    <|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|><|end_of_msg|>

Only the four markers in angle brackets are control tokens; element names are ordinary text.
"""

import re
from collections.abc import Sequence

from unspool.events import Message, Role, ToolCall
from unspool.events.lexical import CONTENT, REASONING
from unspool.stages.calls.header_json_reader import Header
from unspool.stages.calls.schema import json_type
from unspool.stages.calls.tagged_reader import Key
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.lexing.modes import Mode, Rule, slipping, spaced
from unspool.stages.lexing.terminals import NOTHING, SPACE, Mark
from unspool.syntax.sides import ENDED, Calls, Channels, Opening, start_mode
from unspool.syntax.tagged import Tagged, read_attributes

OPEN, CLOSE, SEP, END_OF_MESSAGE = "<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"
TOKENS = (OPEN, CLOSE, SEP)

# Some detokenizers put spaces around control tokens.
_PAD = r"\s{0,4}+"
_SEP = _PAD + re.escape(SEP)
# Possessive throughout: `regex` otherwise misses that one more attribute could still begin.
_ATTRIBUTES = r'(?:\s{1,4}+\w{1,32}+="[^"<]{0,256}+"){0,8}+'
_ESCAPES = {"&quot;": '"', "&amp;": "&"}
_NAMES = "think|response|tools|call|argument|json|message"


def _tag(token: str, name: str, attributes: str = "") -> Mark:
    head = f"{re.escape(token)}{_PAD}{name}{_ATTRIBUTES if attributes else ''}"
    loose = rf"{head}(?!\w{{0,32}}+{_ATTRIBUTES}{_SEP})"
    return Mark(token + name + attributes + SEP, head + _SEP, "<", TOKENS, loose)


def _element(name: str) -> tuple[Mark, Mark]:
    return _tag(OPEN, name), _tag(CLOSE, name)


def _head(name: str) -> Mark:
    """An opening tag up to its attributes, which the reader gets as text."""
    return Mark(OPEN + name, rf"{re.escape(OPEN)}{_PAD}{name}(?=[\s<])", "<", TOKENS)


THINK, RESPONSE, TOOLS = _element("think"), _element("response"), _element("tools")
MESSAGE_END = _tag(CLOSE, "message")
ANY_TAG = Mark(
    OPEN,
    rf"<\|(?:open|close)\|>(?:{_PAD}\w{{0,32}}+{_ATTRIBUTES}{_SEP}"
    rf"|(?:{_PAD}(?:{_NAMES})|\w{{0,32}}+){_ATTRIBUTES})",
    "<",
    TOKENS,
)


def escape(value: str) -> str:
    return value.replace("&", "&amp;").replace('"', "&quot;")


def type_tag(kind: str) -> str:
    return "number" if kind == "integer" else kind


def _read_header(text: str, tools: Toolbox) -> Header | None:
    name = read_attributes(text, _ESCAPES).get("tool", "")
    return Header(name) if name.strip() else None


def _read_key(text: str) -> Key | None:
    attributes = read_attributes(text, _ESCAPES)
    if "key" not in attributes:
        return None
    is_text = attributes.get("type", "string") == "string"
    return Key(attributes["key"], "string" if is_text else "json")


def _write_header(call: ToolCall, index: int) -> str:
    return f' tool="{escape(call.name)}" index="{index + 1}"'


def _write_key(key: str, value: object) -> str:
    return f' key="{escape(key)}" type="{type_tag(json_type(value))}"'


class Elements(Channels):
    """Reasoning and content each stand in an element, and the prompt opens one of the two."""

    after_calls = "outside"

    def modes(self, calls: Calls, stops: Sequence[Mark]) -> list[Mode]:
        exits = [*calls.entries(), Rule(MESSAGE_END, Role.END, ENDED)]
        think, respond = Rule(THINK[0], to=REASONING), Rule(RESPONSE[0], to=CONTENT)
        end_response = Rule(RESPONSE[1], to="outside")
        end_think = Rule(THINK[1], Role.REASONING_CLOSE, "before_response")
        unclosed = slipping(exits, "The response was never closed.")
        unopened = Rule(NOTHING, to=CONTENT, slip="The response element was never opened.")
        outside = [
            *exits,
            think,
            respond,
            *(Rule(stop, Role.END, ENDED) for stop in stops),
        ]
        trailing_space = Rule(Mark("", rf"\s{SPACE}\Z", ""))
        return [
            Mode(start_mode("reasoning"), REASONING, otherwise=Rule(NOTHING, to=REASONING)),
            Mode(start_mode("turn"), CONTENT, otherwise=Rule(NOTHING, to=CONTENT)),
            Mode(REASONING, REASONING, (end_think, respond, end_response, *exits)),
            Mode("before_response", CONTENT, spaced([respond]), unopened),
            Mode(CONTENT, CONTENT, (end_response, think, *unclosed)),
            Mode("outside", CONTENT, (*spaced(outside), trailing_space), unopened),
        ]

    def opening(self, prompt: str, tokens: frozenset[str]) -> Opening | None:
        at = max(prompt.rfind(OPEN), prompt.rfind(CLOSE))
        if at < 0:
            return None
        return "reasoning" if re.match(rf"{re.escape(OPEN)}\s*think", prompt[at:]) else "turn"

    def write(self, message: Message, calls: str, opening: Opening) -> str:
        head = message.reasoning + THINK[1].text + RESPONSE[0].text
        if opening != "reasoning":
            head = THINK[0].text + head if message.reasoning else ""
        return head + message.content + RESPONSE[1].text + calls + MESSAGE_END.text


CALLS = Tagged(
    section=TOOLS,
    call=(_head("call"), _tag(CLOSE, "call")),
    name_end=SEP,
    key=(_head("argument"), SEP),
    value=(None, _tag(CLOSE, "argument")),
    json_body=(_tag(OPEN, "json", ' type="object"'), _tag(CLOSE, "json")),
    read_header=_read_header,
    write_header=_write_header,
    read_key=_read_key,
    write_key=_write_key,
)
