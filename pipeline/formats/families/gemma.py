"""Google's Gemma 4.

<|channel>thought
Need the weather.
<channel|><|tool_call>call:get_weather{city:<|"|>Paris<|"|>,days:3}<tool_call|>
"""

from unspool.formats.parts import Braced, ChatTemplate, Format, Pattern, marker, think_tags

FORMATS = (
    Format(
        "gemma4",
        r"gemma-?4(?![0-9b])",
        title="Gemma 4",
        channels=think_tags(
            marker(
                "<|channel>thought\n",
                tokens="<|channel>",
                pattern=r"<\|channel>(?:thought(?:\n|(?=<)))?",
            ),
            marker("<channel|>", before="\n"),
        ),
        calls=Braced(
            call=("<|tool_call>", "<tool_call|>"),
            header=Pattern("call:{name}", tolerated=(":{name}", "{name}")),
            quote='<|"|>',
        ),
        stop=("<turn|>", "<|tool_response>", marker("<eos>", token=False, counts="at_the_end")),
        reserved=("<|turn>", "<tool_response|>", "<|think|>"),
        prompt=ChatTemplate("<bos>", "<eos>"),
    ),
)
