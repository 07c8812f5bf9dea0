"""Meta's Llama. Neither version needs a marker before its calls, and neither reasons.

    Llama 3    {"name": "get_weather", "parameters": {"city": "Paris"}}
    Llama 4    [get_weather(city="Paris"), get_time()]

After other text, a call counts only behind `<|python_tag|>` or `<|python_start|>`.
"""

from unspool.formats.parts import ChatTemplate, Envelope, EnvelopeList, Format, Pythonic

FORMATS = (
    Format(
        "llama3",
        r"llama-?v?3(?![0-9b]|.*(nemotron|firefunction))",
        title="Llama 3.1, 3.2, 3.3",
        calls=Envelope(call=("<|python_tag|>", None), arguments_key="parameters", bare=True),
        stop=("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"),
        reserved=("<|start_header_id|>", "<|end_header_id|>", "<|begin_of_text|>"),
        prompt=ChatTemplate("<|begin_of_text|>", "<|eot_id|>"),
    ),
    Format(
        "llama4",
        r"llama-?v?4(?![0-9b])",
        title="Llama 4",
        calls=Pythonic(
            ("<|python_start|>", "<|python_end|>"),
            also=EnvelopeList(
                section=("<|python_start|>", None),
                bare=True,
                also=Envelope(call=("<|python_start|>", None), bare=True),
            ),
        ),
        stop=("<|eot|>", "<|eom|>", "<|end_of_text|>"),
        reserved=("<|header_start|>", "<|header_end|>", "<|begin_of_text|>"),
        prompt=ChatTemplate("<|begin_of_text|>", "<|eot|>"),
    ),
)
