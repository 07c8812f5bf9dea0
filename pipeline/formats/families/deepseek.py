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

from typing import Any

from unspool.formats.parts import (
    Attributes,
    ChatTemplate,
    Format,
    HeaderJson,
    Pattern,
    Start,
    Tagged,
    marker,
    think_tags,
)

_DSML = "｜DSML｜"
_SECTION = ("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>")
_BEGIN, _SEPARATOR, _END = "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"
_RESERVED = ("<｜User｜>", "<｜Assistant｜>", "<｜tool▁output▁begin｜>", "<｜tool▁output▁end｜>")


def _tag(opener: str, *names: str) -> Any:
    """A DSML tag, by any of its names."""
    first, *others = (
        marker(opener + _DSML + space + name, tokens=_DSML) for space in ("", " ") for name in names
    )
    return marker(first, variants=others)


_SECTION_NAMES = "tool_calls>", "function_calls>", "calls>"
_TAG_END = marker('">', token=False)

_DEEPSEEK = Format(
    "deepseek",
    r"deepseek(-chat)?[.-]?v?(3[.p-]?[2-9]|41?)(?![0-9b])",
    Start.REASONING_IF_ON,
    title="DeepSeek V3.2, V4, V4.1",
    channels=think_tags(),
    calls=Tagged(
        section=(marker(_tag("<", *_SECTION_NAMES), before="\n\n"), _tag("</", *_SECTION_NAMES)),
        call=(_tag("<", "invoke"), _tag("</", "invoke>")),
        header=Attributes(last_quote=False),
        name_end=_TAG_END,
        empty_call=marker('"/>', token=False, pattern='" ?/>'),
        key=(_tag("<", "parameter"), _TAG_END),
        key_header=Attributes(is_string="string", last_quote=False),
        value=(None, _tag("</", "parameter>")),
        bare_json=True,
        spacing="\n",
    ),
    stop="<｜end▁of▁sentence｜>",
    reserved=(
        marker(f"<{_DSML}", tokens=_DSML, pattern=rf"</?{_DSML}(?:[^<>\n]{{0,256}}+>)?"),
        *_RESERVED,
    ),
    prompt=ChatTemplate("<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"),
)

_V3_1 = _DEEPSEEK.replace(
    name="deepseek_v3_1",
    # On Bedrock, V3.1 is "deepseek.v3-v1:0".
    models=(r"deepseek(-chat)?[.-]?v?3[.p-]?(1(?![0-9b])|2-exp)", r"deepseek\.v3-v1"),
    title="DeepSeek V3.1, V3.2-Exp",
    calls=HeaderJson(section=_SECTION, call=(_BEGIN, _END), arguments=_SEPARATOR),
    reserved=_RESERVED,
)

_V3 = _V3_1.replace(
    name="deepseek_v3",
    models=r"deepseek(-chat)?-?v3(?![0-9])",
    start=Start.CONTENT,
    title="DeepSeek V3, V3-0324",
    calls=HeaderJson(
        section=_SECTION,
        call=(_BEGIN, marker(f"\n```{_END}", tokens=_END, pattern=rf"(?:```\s{{0,4}})?{_END}")),
        header=Pattern(f"function{_SEPARATOR}{{name}}"),
        in_header=_SEPARATOR,
        arguments=marker("\n```json\n", token=False, pattern="```json"),
        separator="\n",
    ),
)

FORMATS = (
    _V3,
    _V3.replace(
        name="deepseek_r1",
        models=r"deepseek[.-]?r1",
        start=Start.REASONING,
        title="DeepSeek R1",
        channels=think_tags(
            marker("<think>", after="\n"),
            marker("</think>", before="\n", after="\n\n"),
            may_reopen_at_start=True,
        ),
    ),
    _DEEPSEEK,
    _V3_1,
)
