"""MiniMax M2. Its prompt always opens reasoning.

Need the weather.
</think>

Checking.
<minimax:tool_call>
<invoke name="get_weather">
<parameter name="city">Paris</parameter>
</invoke>
</minimax:tool_call>
"""

from unspool.formats.parts import (
    Attributes,
    ChatTemplate,
    Format,
    Start,
    Tagged,
    marker,
    think_tags,
)

_TAG_END = marker('">', token=False)

FORMATS = (
    Format(
        "minimax_m2",
        r"minimax-?m2[1-9]?(?![0-9])",
        Start.REASONING,
        title="MiniMax M2, M2.1 and later",
        channels=think_tags(
            marker("<think>", after="\n"),
            marker("</think>", before="\n", after="\n\n"),
            may_reopen_at_start=True,
        ),
        calls=Tagged(
            section=(marker("<minimax:tool_call>", before="\n"), "</minimax:tool_call>"),
            call=(marker("<invoke", token=False), marker("</invoke>", token=False)),
            loose_call=marker("<invoke", before="\n", token=False, followed_by=' name="'),
            header=Attributes(last_quote=False),
            name_end=_TAG_END,
            key=(marker("<parameter", token=False), _TAG_END),
            key_header=Attributes(last_quote=False),
            value=(None, marker("</parameter>", token=False)),
            spacing="\n",
            bare_json=True,
        ),
        stop="[e~[",
        reserved=("]~b]", "]~!b["),
        prompt=ChatTemplate("]~!b[", "[e~["),
    ),
)
