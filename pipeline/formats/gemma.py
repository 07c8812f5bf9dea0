"""Google's Gemma 4.

<|channel>thought
Need the weather.
<channel|><|tool_call>call:get_weather{city:<|"|>Paris<|"|>,days:3}<tool_call|>
"""

from unspool.events import ToolCall
from unspool.prompts.templates import ChatTemplate
from unspool.stages.calls.header_json_reader import Header, plain_header
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.lexing.terminals import Mark, last_word, marker
from unspool.syntax.format import Format
from unspool.syntax.literals import Braced
from unspool.syntax.think_tags import think_tags

_THOUGHT = Mark("<|channel>thought\n", r"<\|channel>(?:thought(?:\n|(?=<)))?", "<", ("<|channel>",))


def _read_header(text: str, tools: Toolbox) -> Header | None:
    return plain_header(text.strip().removeprefix("call:"), tools)


def _write_header(call: ToolCall, index: int) -> str:
    return f"call:{call.name}"


FORMATS = (
    Format(
        "gemma4",
        (r"gemma-?4(?![0-9b])",),
        title="Gemma 4",
        channels=think_tags(_THOUGHT, marker("<channel|>", before="\n")),
        calls=Braced(
            call=("<|tool_call>", "<tool_call|>"),
            quote='<|"|>',
            read_header=_read_header,
            write_header=_write_header,
        ),
        stop=("<turn|>", "<|tool_response>", last_word("<eos>")),
        reserved=("<|turn>", "<tool_response|>", "<|think|>"),
        prompt=ChatTemplate("<bos>", "<eos>"),
    ),
)
