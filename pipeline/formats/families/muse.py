"""Meta's Muse. A turn is several messages, and the recipient tells what each one is.

     to=self<|message|>Need the weather.<|eom|>
    <|start|>assistant to=user<|message|>Checking.<|eom|>
    <|start|>assistant to=get_weather<|message|><atem:function_calls>
    <atem:invoke name="get_weather">
    <atem:parameter name="city">Paris</atem:parameter>
    </atem:invoke>
    </atem:function_calls><|eot|>

The line breaks between messages are not part of it.
"""

from unspool.formats.parts import Attributes, ChatTemplate, Format, Messages, Tagged, marker

_MESSAGE = "<|message|>"
_TAG_END = marker('">', token=False)

FORMATS = (
    Format(
        "muse",
        r"muse-?(glimmer|spark)",
        title="Muse Glimmer, Muse Spark",
        channels=Messages(
            reasoning=marker(f"to=self{_MESSAGE}", before=" ", tokens=_MESSAGE),
            content=marker(f"to=user{_MESSAGE}", before=" ", tokens=_MESSAGE),
            call_heading=f" to={{name}}{_MESSAGE}",
            end="<|eom|>",
            next=marker("<|start|>", after="assistant"),
            heading_starts=" to=",
        ),
        calls=Tagged(
            section=(
                marker("<atem:function_calls>", token=False),
                marker("</atem:function_calls>", token=False),
            ),
            call=(marker("<atem:invoke", token=False), marker("</atem:invoke>", token=False)),
            header=Attributes(last_quote=False),
            name_end=_TAG_END,
            key=(marker("<atem:parameter", token=False), _TAG_END),
            key_header=Attributes(last_quote=False),
            value=(None, marker("</atem:parameter>", token=False)),
            spacing="\n",
            bare_json=True,
        ),
        stop=("<|eot|>", "<|end_of_text|>"),
        reserved="<|begin_of_text|>",
        prompt=ChatTemplate("<|begin_of_text|>", "<|eot|>"),
    ),
)
