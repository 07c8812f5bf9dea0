"""ByteDance's Seed-OSS. A value that is no string is written as Python prints it.

<seed:think>Need the weather.</seed:think>
Checking.

<seed:tool_call>
<function=get_weather>
<parameter=city>Paris</parameter>
</function>
</seed:tool_call>
"""

from unspool.formats.parts import ChatTemplate, Envelope, Format, Tagged, marker, think_tags

_SECTION = marker("<seed:tool_call>", before="\n\n"), "</seed:tool_call>"

FORMATS = (
    Format(
        "seed_oss",
        r"seed-?oss",
        title="Seed-OSS",
        channels=think_tags("<seed:think>", marker("</seed:think>", after="\n")),
        calls=Tagged(
            section=_SECTION,
            call=(marker("<function=", token=False), marker("</function>", token=False)),
            loose_call=marker(
                "<function=",
                before="\n\n",
                token=False,
                followed_by=r"[^<>\n]{1,256}+>\s{0,1024}+(?:<parameter=|</function>)",
            ),
            name_end=marker(">", token=False),
            key=(marker("<parameter=", token=False), marker(">", token=False)),
            value=(None, marker("</parameter>", token=False)),
            spacing="\n",
            bare_json=True,
            also=Envelope(call=_SECTION),
            separator="\n</seed:tool_call>\n<seed:tool_call>\n",
        ),
        stop="<seed:eos>",
        reserved="<seed:bos>",
        prompt=ChatTemplate("<seed:bos>", "<seed:eos>"),
    ),
)
