"""Formats as the first release had people write them: with callbacks and subclasses."""

import dataclasses
import json

import unspool
from support import tool
from unspool import Message, ToolCall
from unspool.formats import (
    ChatTemplate,
    Format,
    Header,
    Key,
    Tagged,
    either,
    format_for,
    marker,
    think_tags,
)
from unspool.testing import check_round_trip


def read_header(text, tools):
    name, _, id = text.partition("#")
    return Header(name.lower(), id) if name.lower() in tools.names() else None


def grammar(demand):
    def call(function):
        body = {"type": "any_text", "excludes": list(demand.markers)}
        return {"type": "tag", "begin": f"<c>{function['name']}", "content": body, "end": "</c>"}

    assert (demand.must_call, demand.in_reasoning, demand.dialect) == (True, False, None)
    assert [function["name"] for function in demand.request.callable_functions] == ["f"]
    assert demand.reasoning("</think>") is None
    assert demand.answer == demand.free_text
    return demand.bare_turn(demand.calls(call, "\n"))


@dataclasses.dataclass(frozen=True)
class Shouting(ChatTemplate):
    ending: str = "!"

    def history(self, messages):
        return [m | {"content": m["content"].upper()} for m in super().history(messages)]

    def variables(self, request, tools):
        return super().variables(request, tools) | {"ending": self.ending}


OLD = Format(
    "old",
    ["old-model"],
    channels=think_tags(marker("<think>", after="\n"), either("</think>", "</thought>")),
    calls=Tagged(
        call=("<c>", "</c>"),
        key=("<k>", "</k>"),
        value=(None, "</v>"),
        read_header=read_header,
        write_header=lambda call, index: f"{call.name.upper()}#{index}",
        read_key=lambda text: Key(text[1:], "string" if text[0] == "$" else "json"),
        write_key=lambda key, value: ("$" if isinstance(value, str) else "=") + key,
    ),
    stop=["<end>"],
    prompt=Shouting(),
    grammar=grammar,
)
BODY = {"messages": [{"role": "user", "content": "hi"}], "tools": [tool("f")]}


def test_callbacks_read_and_write():
    message = Message("Hm.", "Hi.", [ToolCall("", "f", '{"a": "1", "b": 1}')])
    assert OLD.write(message).endswith("<c>F#0<k>$a</k>1</v><k>=b</k>1</v></c>")
    assert check_round_trip(OLD, message, tools=BODY["tools"]).tool_calls[0].id == "0"


def test_a_grammar_callback_is_used():
    tag = unspool.structural_tag(BODY | {"tool_choice": "required"}, OLD)["format"]
    assert (tag["type"], tag["separator"]) == ("tags_with_separator", "\n")
    assert tag["tags"][0]["begin"] == "<c>f"
    assert "<end>" in json.dumps(tag)


def test_a_chat_template_can_be_subclassed():
    assert unspool.render(BODY, OLD, template="{{ messages[0].content }}{{ ending }}").text == "HI!"


def test_parts_are_dataclasses():
    glm = format_for("glm")
    spaced = glm.replace(calls=dataclasses.replace(glm.calls, spacing="\n"))
    message = Message(tool_calls=[ToolCall("", "f", "{}")])
    assert spaced.write(message, thinking=False) == "<tool_call>f\n</tool_call>"
