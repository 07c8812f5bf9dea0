"""Ai2's Olmo 3, which writes each call in Python, on a line of its own.

Checking.<function_calls>get_weather(city="Paris")
get_time()</function_calls>
"""

from unspool.formats.parts import ChatTemplate, EnvelopeList, Format, Pythonic, Start, think_tags

_WRAPPER = "<function_calls>", "</function_calls>"

_OLMO3 = Format(
    "olmo3",
    r"olmo-?3(?![0-9b])",
    title="Olmo 3, 3.1 Instruct",
    channels=think_tags(),
    calls=Pythonic(_WRAPPER, bare=False, lines=True, also=EnvelopeList(section=_WRAPPER)),
    stop=("<|im_end|>", "<|endoftext|>"),
    reserved="<|im_start|>",
    prompt=ChatTemplate("<|endoftext|>", "<|endoftext|>"),
)

FORMATS = (
    _OLMO3,
    _OLMO3.replace(
        name="olmo3_think",
        models=r"olmo-?3(?![0-9b]).*think",
        start=Start.REASONING,
        title="Olmo 3, 3.1 Think",
    ),
)
