"""DeepSeek. V3.2 and later write DSML, in which only `｜DSML｜` is a control token:

    Need the weather.</think>Checking.

    <｜DSML｜tool_calls>
    <｜DSML｜invoke name="get_weather">
    <｜DSML｜parameter name="city" string="true">Paris</｜DSML｜parameter>
    </｜DSML｜invoke>
    </｜DSML｜tool_calls>

V3.2 calls the section `function_calls`. V4.1 calls it `calls`, and puts a space before each name.
V3.1 writes a call as below; V3 and R1 put `function` before the separator, the name after it, and
the JSON in a Markdown fence.

    <｜tool▁calls▁begin｜><｜tool▁call▁begin｜>get_weather<｜tool▁sep｜>{"city": "Paris"}
    <｜tool▁call▁end｜><｜tool▁calls▁end｜>
"""

from unspool.events import ToolCall
from unspool.formats.qwen import SPACED_THINK
from unspool.prompts.history import in_call_order, write_arguments
from unspool.prompts.templates import ChatTemplate
from unspool.requests.chat_request import Json
from unspool.stages.calls.header_json_reader import Header, plain_header
from unspool.stages.calls.tagged_reader import Key
from unspool.stages.calls.toolbox import Toolbox
from unspool.stages.lexing.terminals import Mark, marker
from unspool.syntax.format import Format, Start
from unspool.syntax.header_json import HeaderJson
from unspool.syntax.tagged import Tagged, read_attributes
from unspool.syntax.think_tags import think_tags

_DSML = "｜DSML｜"
_SECTION = ("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>")
_BEGIN, _SEPARATOR, _END = "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"
_RESERVED = ("<｜User｜>", "<｜Assistant｜>", "<｜tool▁output▁begin｜>", "<｜tool▁output▁end｜>")


def _dsml(slash: str, rest: str, pattern: str = "") -> Mark:
    return Mark(f"<{slash}{_DSML}{rest}", f"<{slash}{_DSML} ?{pattern or rest}", "<", (_DSML,))


# A tag's end is found with the quote before it, since a name may hold ">".
def _read_invoke(text: str, tools: Toolbox) -> Header | None:
    name = read_attributes(text + '"', {}).get("name")
    return Header(name) if name else None


def _read_parameter(text: str) -> Key | None:
    attributes = read_attributes(text + '"', {})
    if "name" not in attributes:
        return None
    if "string" not in attributes:
        return Key(attributes["name"])
    return Key(attributes["name"], "string" if attributes["string"] == "true" else "json")


def _write_invoke(call: ToolCall, index: int) -> str:
    return f' name="{call.name}'


def _write_parameter(key: str, value: object) -> str:
    return f' name="{key}" string="{"true" if isinstance(value, str) else "false"}'


def _read_typed_header(text: str, tools: Toolbox) -> Header | None:
    kind, _, name = text.partition(_SEPARATOR)
    return (
        plain_header(name, tools) if kind.strip() == "function" and _SEPARATOR not in name else None
    )


def _write_typed_header(call: ToolCall, index: int) -> str:
    return f"function{_SEPARATOR}{call.name}"


class _Template(ChatTemplate):
    def history(self, messages: list[Json]) -> list[Json]:
        """These templates join a call's arguments to the prompt as text."""
        write_arguments(messages)
        return in_call_order(messages)


_CALLS = _dsml("", "tool_calls>", "(?:tool_|function_)?calls>")
_TAG_END = marker('">', token=False)

DSML = Format(
    "deepseek",
    (r"deepseek(-chat)?-?v?(3[.p-]?[2-9]|4)(?![0-9b])",),
    Start.REASONING_IF_ON,
    title="DeepSeek V3.2, V4, V4.1",
    channels=think_tags(),
    calls=Tagged(
        section=(
            Mark("\n\n" + _CALLS.text, r"\n{0,2}" + _CALLS.pattern, "\n<", _CALLS.tokens),
            _dsml("/", "tool_calls>", "(?:tool_|function_)?calls>"),
        ),
        call=(_dsml("", "invoke"), _dsml("/", "invoke>")),
        name_end=_TAG_END,
        empty_call=Mark('"/>', '" ?/>', '"'),
        key=(_dsml("", "parameter"), _TAG_END),
        value=(None, _dsml("/", "parameter>")),
        spacing="\n",
        read_header=_read_invoke,
        write_header=_write_invoke,
        read_key=_read_parameter,
        write_key=_write_parameter,
    ),
    stop=("<｜end▁of▁sentence｜>",),
    reserved=(Mark(f"<{_DSML}", rf"</?{_DSML}(?:[^<>\n]{{0,256}}+>)?", "<", (_DSML,)), *_RESERVED),
)

V3_1 = DSML.replace(
    name="deepseek_v3_1",
    models=(r"deepseek(-chat)?-?v?3[.p-]?(1(?![0-9b])|2-exp)",),
    title="DeepSeek V3.1, V3.2-Exp",
    calls=HeaderJson(section=_SECTION, call=(_BEGIN, _END), arguments=_SEPARATOR),
    reserved=_RESERVED,
    prompt=_Template("<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"),
)

V3 = V3_1.replace(
    name="deepseek_v3",
    models=(r"deepseek(-chat)?-?v3(?![0-9])",),
    start=Start.CONTENT,
    title="DeepSeek V3, V3-0324",
    calls=HeaderJson(
        section=_SECTION,
        call=(_BEGIN, Mark(f"\n```{_END}", rf"(?:```\s{{0,4}})?{_END}", "`<", (_END,))),
        in_header=(_SEPARATOR,),
        arguments=Mark("\n```json\n", "```json", "`"),
        read_header=_read_typed_header,
        write_header=_write_typed_header,
    ),
)

FORMATS = (
    V3,
    V3.replace(
        name="deepseek_r1",
        models=(r"deepseek-?r1",),
        start=Start.REASONING,
        title="DeepSeek R1",
        channels=SPACED_THINK,
    ),
    DSML,
    V3_1,
)
